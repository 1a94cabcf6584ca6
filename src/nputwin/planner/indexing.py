"""Views as arithmetic on indices, so that they cost nothing at run time."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from nputwin.graph.core import Node, Value
from nputwin.graph.dims import Dim, Shape, is_literal
from nputwin.kernels.group import Access, merge_axes


class Affine(NamedTuple):
    """`offset + Σ position[axis] * factor`, over the axes of some loop nest."""

    offset: Dim = 0
    factors: tuple[tuple[int, Dim], ...] = ()


IndexMap = tuple[Affine, ...]
"""The element of a value that each position of a loop nest uses: one index for each of the value's axes."""


_remembered = lru_cache(maxsize=4096)
"""A model's layers have the same few shapes, and so the same arithmetic on their indices."""
_FIRST = Affine()


def weighted_sum(indices: Sequence[Affine], weights: Sequence[Dim], offset: Dim = 0) -> Affine:
    factors: dict[int, Dim] = {}
    for (start, steps), weight in zip(indices, weights, strict=True):
        if not (type(start) is int and start == 0):
            offset = offset + start * weight
        for axis, factor in steps:
            factors[axis] = factors[axis] + factor * weight if axis in factors else factor * weight
    return Affine(offset, tuple([x for x in sorted(factors.items()) if type(x[1]) is not int or x[1]]))


@_remembered
def along(axis: int) -> Affine:
    return Affine(0, ((axis, 1),))


def with_last(rank: int, axis: int | None) -> list[int]:
    return sorted(range(rank), key=lambda each: each == axis)


@_remembered
def in_order(shape: Shape, fast_axis: int | None = None) -> IndexMap:
    """The index of a nest that has an axis for each extent that is not 1. The fast axis comes last."""
    axes = [axis for axis in with_last(len(shape), fast_axis) if not is_literal(shape[axis], 1)]
    return tuple(along(axes.index(axis)) if axis in axes else _FIRST for axis in range(len(shape)))


def axes_used(index: IndexMap) -> set[int]:
    return {axis for entry in index for axis, _ in entry.factors}


@_remembered
def dense_strides(shape: Shape) -> Shape:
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
    *others, last = dense_strides(tuple([value.shape[axis] for axis in with_last(len(value.shape), fast_axis)]))
    return Access(value, 0, (*others[:fast_axis], last, *others[fast_axis:]))


def access_at(layout: Access, index: IndexMap, rank: int) -> Access:
    """A layout as a loop nest of this rank meets it."""
    return Access(layout.buffer, *_met(layout.offset, layout.strides, index, rank))


@_remembered
def _met(offset: Dim, strides: Shape, index: IndexMap, rank: int) -> tuple[Dim, Shape]:
    offset, factors = weighted_sum(index, strides, offset)
    by_axis = dict(factors)
    return offset, tuple([by_axis.get(axis, 0) for axis in range(rank)])


def through_view(node: Node, index: IndexMap) -> IndexMap | None:
    """The index into a view's input. A reshape that merges axes has none: it would take division."""
    return _through(node.op, node.inputs[0].shape, index, **node.attributes)


@_remembered
def _through(op: str, old: Shape, index: IndexMap, **attributes: Any) -> IndexMap | None:
    if op == "reshape":
        return _split(old, attributes["shape"], index)
    if op == "transpose":
        index = tuple([index[attributes["order"].index(axis)] for axis in range(len(old))])
    elif op == "slice":
        windows = zip(index, attributes["steps"], attributes["starts"], strict=True)
        index = tuple(
            [x if (step, start) == (1, 0) else weighted_sum([x], [step], start) for x, step, start in windows]
        )
    elif op == "windows":
        steps = enumerate(zip(attributes["strides"], attributes["dilations"], strict=True), 1)
        spatial = (weighted_sum([index[axis], index[axis + len(old) - 2]], weights) for axis, weights in steps)
        index = (index[0], *spatial, index[-1])
    trailing = zip(old, index[len(index) - len(old) :], strict=True)
    return tuple([_FIRST if type(extent) is int and extent == 1 else entry for extent, entry in trailing])


def layout_of_view(node: Node, source: Access) -> Access | None:
    """Where a view's elements lie, given where its input's do. None for a reshape that needs a copy."""
    found = _viewed(node.op, node.inputs[0].shape, node.output.shape, *source[1:], **node.attributes)
    return found and Access(source.buffer, *found)


@_remembered
def _viewed(op: str, old: Shape, new: Shape, offset: Dim, source: Shape, **attributes: Any) -> tuple[Dim, Shape] | None:
    own = tuple([_FIRST if is_literal(extent, 1) else along(axis) for axis, extent in enumerate(new)])
    if op == "reshape":
        axes, extents = merge_axes(old, [Access(None, offset, source)], range(len(source)))
        source, old = tuple([source[axis] for axis in axes if axis is not None]), tuple(extents)
    index = _through(op, old, own, **attributes)
    return None if index is None else _met(offset, source, index, len(new))


def _split(old: Shape, new: Shape, index: IndexMap) -> IndexMap | None:
    if (runs := _runs(old, new)) is None:
        return None
    return tuple(
        [index[run[0]] if len(run) == 1 else weighted_sum([index[a] for a in run], weights) for run, weights in runs]
    )


@_remembered
def _runs(old: Shape, new: Shape) -> list[tuple[list[int], Shape]] | None:
    """Give each old axis a run of the new ones, with their strides in it. Both shapes hold as many elements."""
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
    return [(run, dense_strides(tuple([new[axis] for axis in run]))) for run in parts]
