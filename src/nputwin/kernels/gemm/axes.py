"""A matmul's axes, merged as far as its operands and its epilogue allow."""

from typing import NamedTuple

from nputwin.graph import dims
from nputwin.graph.dims import Dim, Shape, is_literal
from nputwin.kernels.group import Access, Group, merge_axes, pick_axes


class MatmulAxes(NamedTuple):
    """The group's axes are (batch..., row..., column). b is the same along every row axis."""

    group: Group
    batch_axes: int
    a: Access
    b: Access
    terms: Shape
    term_strides: Shape
    """The axes of a along the sum. The last is a run."""


def matmul_axes(group: Group) -> MatmulAxes:
    assert group.anchor is not None
    (a, b), last = group.anchor.operands, len(group.extents) - 1
    shape = group.anchor.node.inputs[0].shape
    summed, terms = merge_axes(shape, [a], range(last, len(shape)))
    term_strides = pick_axes(a, summed).strides if summed else (1,)
    b = b._replace(strides=(*b.strides[:-2], 0, b.strides[-1]))
    axes, extents = merge_axes(group.extents, [a, b, *group.accesses()], range(last))
    moving = [number for number, stride in enumerate(pick_axes(b, axes).strides, 1) if not is_literal(stride, 0)]
    batch_axes = max(moving, default=0)
    if batch_axes == len(axes):
        axes, extents = [*axes, None], [*extents, 1]
    group = group.with_axes([*axes, last], [*extents, group.extents[last]], 0)
    b = pick_axes(b, [*axes[:batch_axes], last])
    return MatmulAxes(group, batch_axes, pick_axes(a, axes), b, tuple(terms or [1]), term_strides)


def rows_of(group: Group) -> Dim:
    """How many rows share one right operand."""
    arranged = matmul_axes(group)
    return dims.product(arranged.group.extents[arranged.batch_axes : -1])
