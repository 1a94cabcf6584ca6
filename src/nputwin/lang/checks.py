"""How a lowering states its rules. The caller adds the file, the node and the user's names."""

from collections.abc import Collection
from typing import Any

from nputwin.formats.dtypes import DType
from nputwin.graph.dims import Shape, is_literal, may_equal, may_line_up


class RuleBroken(Exception):
    """An operator's rule does not hold for these tensors or attributes."""

    def __init__(self, rule: str, /, **values: Any) -> None:
        super().__init__(rule)
        self.rule, self.values = rule, values


class ResultUnpredictable(RuleBroken):
    """The same for a rule whose breach the format leaves open."""


def require(holds: object, rule: str, /, **values: Any) -> None:
    if not holds:
        raise RuleBroken(rule, **values)


def require_dtype(allowed: Collection[DType], /, **tensors: Any) -> None:
    """Each tensor that is present has one of these element types."""
    for name, tensor in tensors.items():
        if tensor is not None and tensor.dtype not in allowed:
            raise RuleBroken(f"{name} must be {one_of(allowed)}", **{name: tensor})


def require_choice(allowed: Collection[object], /, **attributes: object) -> None:
    for name, value in attributes.items():
        require(value in allowed, f"{name} must be {one_of(allowed)}", **{name: value})


def one_of(choices: Collection[object]) -> str:
    *others, last = map(repr, choices)
    return f"{', '.join(others)} or {last}" if others else last


def checked_axis(axis: int, rank: int, name: str = "axis", /, **values: Any) -> int:
    """`axis` counted from the front."""
    if type(axis) is int and -rank <= axis < rank:
        return axis % rank
    require(not isinstance(axis, float), f"{name} must be an integer", **{name: axis})
    axis = int(axis)
    require(-rank <= axis < rank, f"{name} must be in [{-rank}, {rank - 1}]", **{name: axis}, **values)
    return axis % rank


def checked_axes(axes: Collection[Any], rank: int, /, **values: Any) -> tuple[int, ...]:
    found = tuple([checked_axis(axis, rank, **values) for axis in axes])
    require(len(set(found)) == len(found), "an axis may be named only once", axes=list(axes), **values)
    return found


def may_match(shape: Shape, other: Shape) -> bool:
    """Whether the shapes are equal. Here and below, an extent unknown at load passes and is checked in the run."""
    return len(shape) == len(other) and all(map(may_equal, shape, other))


def may_end_with(shape: Shape, ending: Shape) -> bool:
    return len(ending) <= len(shape) and may_match(shape[len(shape) - len(ending) :], ending)


def may_broadcast_to(shape: Shape, target: Shape) -> bool:
    pairs = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) <= len(target) and all(is_literal(a, 1) or may_line_up(a, b) or may_equal(a, 1) for a, b in pairs)
