"""Views as arithmetic on indices, so that they cost nothing at run time."""

from collections.abc import Sequence
from typing import NamedTuple

from nputwin.graph.core import Node, Value
from nputwin.graph.dims import Dim, Shape, is_literal
from nputwin.kernels.group import Access, merge_axes


class Affine(NamedTuple):
    """`offset + Σ position[axis] * factor`, over the axes of some loop nest."""

    offset: Dim = 0
    factors: tuple[tuple[int, Dim], ...] = ()


IndexMap = tuple[Affine, ...]
"""The element of a value that each position of a loop nest uses: one index for each of the value's axes."""


def weighted_sum(indices: Sequence[Affine], weights: Sequence[Dim], offset: Dim = 0) -> Affine:
    factors: dict[int, Dim] = {}
    for index, weight in zip(indices, weights, strict=True):
        offset = offset + index.offset * weight
        for axis, factor in index.factors:
            factors[axis] = factors.get(axis, 0) + factor * weight
    return Affine(offset, tuple((axis, factors[axis]) for axis in sorted(factors) if not is_literal(factors[axis], 0)))


def along(axis: int) -> Affine:
    return Affine(0, ((axis, 1),))


def with_last(rank: int, axis: int | None) -> list[int]:
    return sorted(range(rank), key=lambda each: each == axis)


def in_order(shape: Shape, fast_axis: int | None = None) -> IndexMap:
    """The index of a nest that has an axis for each extent that is not 1. The fast axis comes last."""
    axes = [axis for axis in with_last(len(shape), fast_axis) if not is_literal(shape[axis], 1)]
    return tuple(along(axes.index(axis)) if axis in axes else Affine() for axis in range(len(shape)))


def axes_used(index: IndexMap) -> set[int]:
    return {axis for entry in index for axis, _ in entry.factors}


def dense_strides(shape: Sequence[Dim]) -> Shape:
    strides: list[Dim] = []
    step: Dim = 1
    for extent in reversed(shape):
        strides.append(0 if is_literal(extent, 1) else step)
        step = step if is_literal(extent, 0) else step * extent
    return tuple(reversed(strides))


def dense(value: Value, fast_axis: int | None = None) -> Access:
    """The layout of a value in a buffer of its own."""
    if fast_axis is None:
        return Access(value, 0, dense_strides(value.shape))
    *others, last = dense_strides([value.shape[axis] for axis in with_last(len(value.shape), fast_axis)])
    return Access(value, 0, (*others[:fast_axis], last, *others[fast_axis:]))


def access_at(layout: Access, index: IndexMap, rank: int) -> Access:
    """A layout as a loop nest of this rank meets it."""
    offset, factors = weighted_sum(index, layout.strides, layout.offset)
    by_axis = dict(factors)
    return Access(layout.buffer, offset, tuple(by_axis.get(axis, 0) for axis in range(rank)))


def through_view(node: Node, index: IndexMap) -> IndexMap | None:
    """The index into a view's input. A reshape that merges axes has none: it would take division."""
    shape, attributes = node.inputs[0].shape, node.attributes
    if node.op == "reshape":
        return _split(shape, node.output.shape, index)
    if node.op == "transpose":
        index = tuple(index[attributes["order"].index(axis)] for axis in range(len(shape)))
    elif node.op == "slice":
        windows = zip(index, attributes["steps"], attributes["starts"], strict=True)
        index = tuple(weighted_sum([entry], [step], start) for entry, step, start in windows)
    elif node.op == "windows":
        steps = enumerate(zip(attributes["strides"], attributes["dilations"], strict=True), 1)
        spatial = (weighted_sum([index[axis], index[axis + len(shape) - 2]], weights) for axis, weights in steps)
        index = (index[0], *spatial, index[-1])
    trailing = index[len(index) - len(shape) :]
    return tuple(Affine() if is_literal(extent, 1) else entry for extent, entry in zip(shape, trailing, strict=True))


def layout_of_view(node: Node, source: Access) -> Access | None:
    """Where a view's elements lie, given where its input's do. None for a reshape that needs a copy."""
    shape = node.output.shape
    own = tuple(Affine() if is_literal(extent, 1) else along(axis) for axis, extent in enumerate(shape))
    if node.op == "reshape":
        axes, extents = merge_axes(node.inputs[0].shape, [source], range(len(source.strides)))
        source = source._replace(strides=tuple(source.strides[axis] for axis in axes if axis is not None))
        index = _split(extents, shape, own)
    else:
        index = through_view(node, own)
    return None if index is None else access_at(source, index, len(shape))


def _split(old: Sequence[Dim], new: Shape, index: IndexMap) -> IndexMap | None:
    """Give each old axis a run of the new ones. Both shapes hold the same number of elements."""
    waiting = [axis for axis, extent in enumerate(old) if not is_literal(extent, 1)]
    free = [axis for axis, extent in enumerate(new) if not is_literal(extent, 1)]
    runs: dict[int, list[int]] = {}
    for end in (-1, 0):
        while len(waiting) > 1:
            size: Dim = 1
            run = []
            for axis in free[::-1] if end else free:
                run.append(axis)
                if (size := size * new[axis]) == old[waiting[end]]:
                    break
            else:
                break
            runs[waiting.pop(end)] = sorted(run)
            free = [axis for axis in free if axis not in run]
    if len(waiting) > 1:
        return None
    runs.update(dict.fromkeys(waiting, free))  # the last axis must take the rest, even if the algebra cannot show it
    parts = (runs.get(axis, []) for axis in range(len(old)))
    return tuple(weighted_sum([index[a] for a in run], dense_strides([new[a] for a in run])) for run in parts)
