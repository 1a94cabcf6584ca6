"""What the planner hands to a kernel family: fused work over one iteration space."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from nputwin.formats.dtypes import DType
from nputwin.graph.core import Node, Value
from nputwin.graph.dims import Dim, Shape, is_literal


class Access(NamedTuple):
    """The element `offset + Σ position[axis] * strides[axis]` of a buffer. With no buffer, that number itself."""

    buffer: Value | None
    offset: Dim
    strides: Shape


class Term(NamedTuple):
    """One value of a fused expression. `operands` are the numbers of earlier terms.

    `op` is an elementwise core operator, "literal" or "reduce" (over the inner axes), or one of:
    "load" of `access`, moved by the int64 operand if there is one; "index", the number that `access` gives;
    "bound", its first operand once checked to be an index below its second; "anchor", the anchor's result.
    """

    op: str
    dtype: DType
    operands: tuple[int, ...] = ()
    attributes: tuple[tuple[str, Any], ...] = ()
    access: Access | None = None
    node: Node | None = None


class Anchor(NamedTuple):
    """A node that is not elementwise, such as a matrix product. Each operand's strides follow its own axes."""

    node: Node
    operands: tuple[Access, ...]


@dataclass(frozen=True)
class Group:
    """Store some terms at every position of `extents`. With an anchor, the axes are those of its result."""

    extents: Shape
    inner: int
    """How many trailing axes the reductions run over. A store that does not move along them is made once a row."""
    terms: tuple[Term, ...]
    stores: tuple[tuple[int, Access], ...]
    anchor: Anchor | None
    nodes: tuple[Node, ...]

    def accesses(self) -> Iterator[Access]:
        yield from (access for _, access in self.stores)
        yield from (term.access for term in self.terms if term.access is not None)

    def with_axes(self, axes: Sequence[int | None], extents: Sequence[Dim], inner: int) -> "Group":
        """The same work with its axes picked or reordered. None adds an axis that nothing moves along."""
        if tuple(axes) == tuple(range(len(self.extents))):
            return Group(tuple(extents), inner, self.terms, self.stores, self.anchor, self.nodes)
        terms = [x if x.access is None else Term(*x[:4], pick_axes(x.access, axes), x.node) for x in self.terms]
        stores = [(term, pick_axes(place, axes)) for term, place in self.stores]
        return Group(tuple(extents), inner, tuple(terms), tuple(stores), self.anchor, self.nodes)

    def coalesced(self) -> "Group":
        """With neighbouring axes merged wherever every access allows it, and at least one outer axis."""
        accesses, split = list(self.accesses()), len(self.extents) - self.inner
        outer, outer_extents = merge_axes(self.extents, accesses, range(split))
        inner, inner_extents = merge_axes(self.extents, accesses, range(split, len(self.extents)))
        return self.with_axes([*(outer or [None]), *inner], [*(outer_extents or [1]), *inner_extents], len(inner))


def pick_axes(access: Access, axes: Sequence[int | None]) -> Access:
    return Access(access.buffer, access.offset, tuple([0 if axis is None else access.strides[axis] for axis in axes]))


def merge_axes(extents: Shape, accesses: Sequence[Access], axes: range) -> tuple[list[int | None], list[Dim]]:
    """Runs of `axes` that every access steps through evenly: the last axis of each, and its length."""
    lasts: list[Any] = []
    lengths: list[Dim] = []
    for axis in (axis for axis in axes if not is_literal(extents[axis], 1)):
        if lasts and all(x.strides[lasts[-1]] == x.strides[axis] * extents[axis] for x in accesses):
            lasts[-1], lengths[-1] = axis, lengths[-1] * extents[axis]
        else:
            lasts.append(axis)
            lengths.append(extents[axis])
    return lasts, lengths
