"""Extents as numbers: in one run, or as an estimate for all."""

import operator
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import NamedTuple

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
        number = bindings(self.dim)
        return (number == 0 if self.relation == "zero" else number >= 0) == self.expected
