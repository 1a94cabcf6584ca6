"""Symbolic extents: integer polynomials in a canonical form.

A lowering may compare extents as it would integers. Where algebra cannot answer, the `Assumptions` in force
answer from the extents of the run at hand and record a guard; the plan then serves every later run that
meets its guards. Outside `Assumptions`, `==` compares the expressions themselves.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias
from weakref import WeakValueDictionary

from nputwin.locks import fork_safe_lock

Dim: TypeAlias = "int | Expression"
Shape: TypeAlias = tuple[Dim, ...]


class Undecided(Exception):
    """The answer depends on extents or data that only a run will bring."""


class Atom(NamedTuple):
    """A symbol, or a function of two extents. Atoms with one key are the same."""

    key: str
    name: str
    may_be_negative: bool
    function: str = ""
    arguments: tuple[Dim, ...] = ()


_Terms: TypeAlias = dict[tuple[str, ...], int]


def _by_degree(term: tuple[tuple[str, ...], int]) -> tuple[int, tuple[str, ...]]:
    return -len(term[0]), term[0]


class Expression:
    """A sum of products of atoms, never a plain number. Equal ones are one object, so they hash as fast as numbers."""

    __slots__ = ("__weakref__", "atoms", "key", "terms")
    terms: _Terms
    atoms: dict[str, Atom]
    key: str

    def __new__(cls, terms: _Terms, atoms: Mapping[str, Atom]) -> Expression:
        self = super().__new__(cls)
        self.terms = dict(sorted(terms.items(), key=_by_degree) if len(terms) > 1 else terms)
        self.atoms = {key: atoms[key] for factors in terms for key in factors}
        self.key = "+".join([f"{coefficient}{''.join(factors)}" for factors, coefficient in self.terms.items()])
        with _interning:
            return _expressions.setdefault(self.key, self)

    def __reduce__(self) -> tuple[Any, ...]:
        return Expression, (self.terms, self.atoms)

    def __add__(self, other: Dim) -> Dim:
        return _sum(self, other) if isinstance(other, (int, Expression)) else NotImplemented

    def __mul__(self, other: Dim) -> Dim:
        return _product(self, other) if isinstance(other, (int, Expression)) else NotImplemented

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return _floordiv(self, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return _floordiv(other, self)

    def __mod__(self, other: Dim) -> Dim:
        return self - self // other * other

    def __rmod__(self, other: Dim) -> Dim:
        return other - other // self * self

    __hash__ = object.__hash__

    def __eq__(self, other: object) -> bool:
        if other is self:
            return True
        assumptions = _CURRENT.get()
        return assumptions is not None and isinstance(other, int | Expression) and assumptions.is_zero(self - other)

    def __ge__(self, other: Dim) -> bool:
        return _in_force().is_nonnegative(self - other)

    def __le__(self, other: Dim) -> bool:
        return _in_force().is_nonnegative(other - self)

    def __gt__(self, other: Dim) -> bool:
        return not self <= other

    def __lt__(self, other: Dim) -> bool:
        return not self >= other

    def __bool__(self) -> bool:
        return self != 0

    def __index__(self) -> int:
        """The extent as a number, which ties the plan to it."""
        return _in_force().pin(self)

    def __repr__(self) -> str:
        parts = []
        for factors, coefficient in self.terms.items():
            names = [self.atoms[key].name for key in factors]
            parts.append("*".join(names if coefficient == 1 and names else [str(coefficient), *names]))
        return " + ".join(parts).replace("+ -1*", "- ").replace("+ -", "- ")


_expressions, _interning = WeakValueDictionary[str, Expression](), fork_safe_lock()


_remembered = lru_cache(maxsize=4096, typed=True)
"""A model's layers ask the same few questions again and again."""


@_remembered
def _sum(a: Expression, b: Dim) -> Dim:
    terms = dict(a.terms)
    for factors, coefficient in _terms(b).items():
        terms[factors] = terms.get(factors, 0) + coefficient
    return _polynomial(terms, a.atoms if isinstance(b, int) else a.atoms | b.atoms)


@_remembered
def _product(a: Expression, b: Dim) -> Dim:
    terms: _Terms = {}
    for left, x in a.terms.items():
        for right, y in _terms(b).items():
            factors = tuple(sorted(left + right))
            terms[factors] = terms.get(factors, 0) + x * y
    return _polynomial(terms, a.atoms if isinstance(b, int) else a.atoms | b.atoms)


def _terms(dim: Dim) -> _Terms:
    return {(): dim} if isinstance(dim, int) else dim.terms


def _polynomial(terms: _Terms, atoms: Mapping[str, Atom]) -> Dim:
    terms = {factors: coefficient for factors, coefficient in terms.items() if coefficient}
    return Expression(terms, atoms) if any(terms) else terms.get((), 0)


def from_atom(atom: Atom) -> Expression:
    return Expression({(atom.key,): 1}, {atom.key: atom})


def symbol(name: str, may_be_negative: bool = False) -> Expression:
    return from_atom(Atom(f"<{'~' * may_be_negative}{name!r}>", name, may_be_negative))


@_remembered
def _call(function: str, a: Dim, b: Dim, may_be_negative: bool) -> Expression:
    keys = ",".join(x.key if isinstance(x, Expression) else str(x) for x in (a, b))
    return from_atom(Atom(f"{function}({keys})", f"{function}({a}, {b})", may_be_negative, function, (a, b)))


@_remembered
def _floordiv(a: Dim, b: Dim) -> Dim:
    if isinstance(a, int) and isinstance(b, int):
        return a // b
    quotient = exact_quotient(a, b)
    if quotient is not None:
        return quotient
    return _call("floordiv", a, b, not (never_negative(a) and never_negative(b)))


@_remembered
def exact_quotient(a: Dim, b: Dim) -> Dim | None:
    """`a / b`, if the algebra shows that nothing remains."""
    if is_literal(b, 0):
        return None
    if isinstance(a, int):
        return a // b if isinstance(b, int) and a % b == 0 else None if a else 0
    leading, scale = next(iter(_terms(b).items()))
    quotient: Dim = 0
    while isinstance(a, Expression):
        factors, coefficient = next(iter(a.terms.items()))
        rest = list(factors)
        if coefficient % scale or any(rest.count(key) < leading.count(key) for key in leading):
            return None
        for key in leading:
            rest.remove(key)
        term = _polynomial({tuple(rest): coefficient // scale}, a.atoms)
        quotient, a = quotient + term, a - term * b
    last = exact_quotient(a, b)
    return None if last is None else quotient + last


def is_literal(dim: Dim, number: int) -> bool:
    """Whether `dim` is this number in every run. Unlike `==`, it never adds a guard."""
    return isinstance(dim, int) and dim == number


def never_negative(dim: Dim) -> bool:
    if isinstance(dim, int):
        return dim >= 0
    return min(dim.terms.values()) > 0 and not any(atom.may_be_negative for atom in dim.atoms.values())


@_remembered
def minimum(a: Dim, b: Dim) -> Dim:
    """The lesser extent as an expression, with no guard."""
    if never_negative(b - a) or never_negative(a - b):
        return a if never_negative(b - a) else b
    return _call("min", a, b, not (never_negative(a) and never_negative(b)))


@_remembered
def maximum(a: Dim, b: Dim) -> Dim:
    """The greater extent as an expression, with no guard."""
    if never_negative(b - a) or never_negative(a - b):
        return b if never_negative(b - a) else a
    return _call("max", a, b, not (never_negative(a) or never_negative(b)))


@_remembered
def ceil_div(a: Dim, b: Dim) -> Dim:
    quotient = exact_quotient(a, b)
    return (a + b - 1) // b if quotient is None else quotient


@_remembered
def round_up(a: Dim, multiple: Dim) -> Dim:
    return ceil_div(a, multiple) * multiple


def select(flag: Dim, if_set: Dim, otherwise: Dim) -> Dim:
    """One of two extents, by a flag from `is_at_most`."""
    return otherwise + flag * (if_set - otherwise)


def is_at_most(a: Dim, b: Dim) -> Dim:
    """`a <= b` as an extent that is 1 or 0, with no guard."""
    return minimum(maximum(b - a + 1, 0), 1)


product: Callable[[Iterable[Dim]], Dim] = math.prod


def fold(dim: Expression, value_of: Callable[[Atom], Any]) -> Any:
    total = 0
    for factors, term in dim.terms.items():
        for key in factors:
            term = term * value_of(dim.atoms[key])
        total = total + term
    return total


def substitute(dim: Dim, replacements: Mapping[str, Dim]) -> Dim:
    """Replace atoms, given by key."""

    def value_of(atom: Atom) -> Dim:
        if atom.key in replacements:
            return substitute(replacements[atom.key], replacements)
        if not atom.arguments:
            return from_atom(atom)
        a, b = (substitute(argument, replacements) for argument in atom.arguments)
        return {"min": minimum, "max": maximum, "floordiv": _floordiv}[atom.function](a, b)

    if isinstance(dim, int) or not any(key in dim.key for key in replacements):
        return dim
    return fold(dim, value_of)


class Prover:
    """Answers questions about extents by algebra alone. An open one takes its default, or raises `Undecided`."""

    def __init__(self) -> None:
        self.replacements: dict[str, Dim] = {}

    @contextmanager
    def in_force(self) -> Iterator[None]:
        token = _CURRENT.set(self)
        try:
            yield
        finally:
            _CURRENT.reset(token)

    def simplify(self, dim: Dim) -> Dim:
        return substitute(dim, self.replacements) if self.replacements else dim

    def is_zero(self, dim: Dim, default: bool | None = None) -> bool:
        dim = self.simplify(dim)
        if isinstance(dim, int):
            return dim == 0
        if never_negative(dim - 1) or never_negative(-dim - 1):
            return False
        return self._decide(dim, "zero", default)

    def is_nonnegative(self, dim: Dim, default: bool | None = None) -> bool:
        dim = self.simplify(dim)
        if never_negative(dim) or never_negative(-dim - 1):
            return never_negative(dim)
        assert isinstance(dim, Expression)
        return self._decide(dim, "nonnegative", default)

    def lines_up(self, a: Dim, b: Dim) -> bool:
        """`may_equal`, asked only to broadcast. A target that broadcasts by itself needs no guard for it."""
        return self.is_zero(a - b, default=True)

    def joined(self, a: Dim, b: Dim) -> Dim:
        """What two extents that line up broadcast to: the simpler of them."""
        return min(a, b, key=lambda dim: 0 if isinstance(dim, int) else len(dim.key))

    def pin(self, dim: Dim) -> int:
        raise Undecided

    def _decide(self, dim: Expression, relation: str, default: bool | None) -> bool:
        if default is None:
            raise Undecided
        return default


_CURRENT: ContextVar[Prover | None] = ContextVar("prover", default=None)
_ALGEBRA = Prover()


def _in_force() -> Prover:
    return _CURRENT.get() or _ALGEBRA


def same_shape(shape: Sequence[Dim], other: Sequence[Dim]) -> bool:
    """Whether the shapes are equal as written, which needs no guard."""
    if len(shape) != len(other):
        return False
    for a, b in zip(shape, other, strict=True):
        if a is not b and (isinstance(a, Expression) or isinstance(b, Expression) or a != b):
            return False
    return True


def may_equal(a: Dim, b: Dim) -> bool:
    """`a == b`, but true at load if only a run can tell."""
    return a is b or _in_force().is_zero(a - b, default=True)


def may_line_up(a: Dim, b: Dim) -> bool:
    """`may_equal`, where the alternative is that one of them is 1 and repeats."""
    return a is b or _in_force().lines_up(a, b)


def may_differ(a: Dim, b: Dim) -> bool:
    """`a != b`, but true at load if only a run can tell."""
    return not _in_force().is_zero(a - b, default=False)


def may_be_at_most(a: Dim, b: Dim) -> bool:
    """`a <= b`, but true at load if only a run can tell."""
    room = b - a
    return room >= 0 if isinstance(room, int) else _in_force().is_nonnegative(room, default=True)


def clamp(dim: Dim, least: Dim, greatest: Dim) -> Dim:
    """`dim`, held first to `least` and then to `greatest`. In a run a guard picks one, to keep expressions simple."""
    try:
        dim = least if dim < least else dim
        return dim if dim <= greatest else greatest
    except Undecided:
        return minimum(maximum(dim, least), greatest)


def map_dims(item: Any, function: Callable[[Dim], Dim]) -> Any:
    """Apply `function` to each symbolic extent in an attribute's value."""
    if isinstance(item, Expression):
        return function(item)
    if type(item) is tuple:
        return tuple(map_dims(entry, function) for entry in item)
    return item
