"""Extents as numbers: in one run, or as an estimate for all."""

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

from nputwin.graph.dims import Atom, Dim, Expression, Shape, fold

_FUNCTIONS: dict[str, Callable[[int, int], int]] = {"floordiv": operator.floordiv, "min": min, "max": max}


class Bindings:
    """Numbers for symbols. `default` stands in for a symbol that has none."""

    def __init__(self, numbers: Mapping[str, int], default: int | None = None) -> None:
        self._numbers, self._default = numbers, default
        self._known: dict[str, int] = {}

    def __call__(self, dim: Dim) -> int:
        if isinstance(dim, int):
            return dim
        number = self._known.get(dim.key)
        if number is None:
            number = self._known[dim.key] = fold(dim, self._value_of)
        return number

    def shape(self, shape: Shape) -> tuple[int, ...]:
        return tuple(map(self, shape))

    def _value_of(self, atom: Atom) -> int:
        number = self._known.get(atom.key)
        if number is None:
            if atom.arguments:
                a, b = map(self, atom.arguments)
                number = 0 if atom.function == "floordiv" and b == 0 else _FUNCTIONS[atom.function](a, b)
            else:
                number = self._numbers[atom.name] if self._default is None else self._default
            self._known[atom.key] = number
        return number


class Formulas:
    """Many extents that are evaluated together, for run after run. From the second on, one Python function does it."""

    def __init__(self, dims: Sequence[Dim]) -> None:
        self._dims, self._is_used = dims, False
        self._function: Callable[[Mapping[str, int]], list[int]] | None = None

    def __call__(self, bindings: Bindings) -> list[int]:
        if not self._is_used:
            self._is_used = True
            return list(map(bindings, self._dims))
        self._function = self._function or _compiled(self._dims)
        return self._function(bindings._numbers)


def _compiled(dims: Sequence[Dim]) -> Any:
    """Its text has only numbers and names of our own: a symbol's name is looked up in a list."""
    lines, variables, symbols = list[str](), dict[object, str](), list[str]()

    def assigned(key: object, text: Callable[[], str]) -> str:
        if key not in variables:
            value = text()
            variables[key] = f"v{len(lines)}"
            lines.append(f"    {variables[key]} = {value}")
        return variables[key]

    def atom(x: Atom) -> str:
        if not x.arguments:
            symbols.append(x.name)
            return f"numbers[symbols[{len(symbols) - 1}]]"
        a, b = map(written, x.arguments)
        return {
            "floordiv": f"{a} // {b} if {b} else 0",
            "min": f"{a} if {a} < {b} else {b}",
            "max": f"{a} if {a} > {b} else {b}",
        }[x.function]

    def total(dim: Expression) -> str:
        factors = {key: assigned((key,), partial(atom, x)) for key, x in dim.atoms.items()}
        terms = ["*".join([f"{count:d}", *map(factors.__getitem__, keys)]) for keys, count in dim.terms.items()]
        return " + ".join(terms) if len(terms) < 100 else f"sum([{', '.join(terms)}])"

    def written(dim: Dim) -> str:
        return f"({dim:d})" if isinstance(dim, int) else assigned(dim.key, partial(total, dim))

    results, scope = ", ".join(map(written, dims)), dict[str, Any](symbols=symbols)
    exec("\n".join(["def evaluate(numbers):", *lines, f"    return [{results}]"]), scope)
    return scope.pop("evaluate")


@lru_cache(maxsize=4096, typed=True)
def estimate(dim: Dim) -> int:
    """A typical size, for choices that affect speed alone. It does not depend on any run."""
    return Bindings({}, default=64)(dim)


class Guard(NamedTuple):
    """`dim` is zero (or, for the other relation, not negative) exactly if `expected`."""

    dim: Expression
    relation: str
    expected: bool

    def holds(self, bindings: Bindings) -> bool:
        return self.holds_for(bindings(self.dim))

    def holds_for(self, number: int) -> bool:
        return (number == 0 if self.relation == "zero" else number >= 0) == self.expected
