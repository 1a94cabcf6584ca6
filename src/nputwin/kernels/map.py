"""`map`: any chain of elementwise operators, with broadcasts, casts and strided views, in one pass over memory."""

from dataclasses import dataclass
from functools import partial

from nputwin.graph.bindings import estimate
from nputwin.jit.function import Function, Strip
from nputwin.jit.target import Target
from nputwin.jit.vector import Vector, select
from nputwin.kernels.blocks import Body, launch_blocks, new_tiling
from nputwin.kernels.family import Launch, Machine, Word
from nputwin.kernels.formula import Formula, describe
from nputwin.kernels.group import Group
from nputwin.kernels.loops import (
    LANES,
    bypasses_caches,
    is_large,
    strips_at_once,
    too_short,
)
from nputwin.kernels.point import Point
from nputwin.kernels.row_tables import RowTables

NAME = "map"

_LIGHT = 128
"""The cost below which a formula waits for memory."""
_MANY_WEIGHTS = 5
_RUN = 32
"""Rows that a strip of columns is taken through at a time."""
_AHEAD_BYTES = 8192
"""Far enough to cross the gap between two rows."""


def supports(group: Group) -> str | None:
    if group.anchor is not None or group.inner:
        return "it takes only elementwise work"
    return "it takes no index from data" if any(term.op == "bound" for term in group.terms) else None


def tile(group: Group, machine: Machine) -> list[Launch]:
    return [_tile(group, machine, is_copy=False)]


def tile_copy(group: Group, machine: Machine) -> Launch:
    """For a group of one load and one store. It does nothing in a run where they start at one address."""
    return _tile(group, machine, is_copy=True)


def _tile(group: Group, machine: Machine, is_copy: bool) -> Launch:
    group = _with_a_long_axis_last(group.coalesced())
    tiling, rows = new_tiling(), RowTables(group.extents[:-1])
    formula = describe(group, tiling, len(group.extents) - 1, rows)
    launch = partial(
        launch_blocks,
        tiling=tiling,
        tables=rows,
        columns=group.extents[-1],
        cost=formula.cost,
        threads=machine.threads,
        multiple=4 * LANES,
    )
    if _reloads_weights(formula, group):
        return launch(MapByColumns(formula), rows_per_call=_RUN)
    strips = strips_at_once(formula, group.extents[-1])
    return launch(Map(formula, strips, is_large(tiling, group) if strips > 1 else None, is_copy))


def _reloads_weights(formula: Formula, group: Group) -> bool:
    """Whether much of what it loads is the same for every row, as in a depthwise convolution."""
    same = sum(step.op == "load" and axes == {1} for step, axes in zip(formula.instructions, formula.axes, strict=True))
    return same >= _MANY_WEIGHTS and len(group.extents) > 1 and estimate(group.extents[-2]) >= 4


def _with_a_long_axis_last(group: Group) -> Group:
    axes = list(range(len(group.extents)))
    long = [axis for axis in axes if estimate(group.extents[axis]) > too_short(group)]
    if not long or long[-1] == axes[-1]:
        return group
    axes.append(axes.pop(long[-1]))
    return group.with_axes(axes, [group.extents[axis] for axis in axes], 0)


@dataclass(frozen=True)
class Map:
    formula: Formula
    strips: int
    large: Word | None
    is_copy: bool

    def emit(self, target: Target) -> Function:
        k, stores = Body(target), self.formula.stores
        start, stop, axis, outside = k.start, k.stop, len(stores[0][1].strides) - 1, Point(k, self.formula)
        k.hides_counters = self.large is None  # long streams gain a twentieth from strength reduction
        if self.is_copy:
            source, result = (outside.locate(x)[0] for x in (self.formula.instructions[0].place, stores[0][1]) if x)
            with k.when(source.address.equals(result.address)):
                k.finish()
        bypass = bypasses_caches(k, self.formula, self.large)

        def store(point: Point, past_caches: Vector | None = None) -> None:
            is_wide = point.strip.lanes > LANES
            for load in self.formula.streams(axis) if is_wide else ():
                if not load.operands:  # what follows a row that was looked up is not wanted
                    point.prefetch(load, _AHEAD_BYTES // load.dtype.itemsize if axis else None)
            for number, place in stores:
                point.store(number, place, past_caches if is_wide else None)

        with k.each_row(outside, has_rows=axis > 0) as row:
            row.hoist(number for number, _ in stores)
            if not axis and self.large and self.formula.cost < _LIGHT:
                # Memory gives two streams faster than one, but stores that bypass the caches must come in order.
                half = (stop - start) >> 1 & -2 * LANES
                half = half if bypass is None else select(bypass, 0, half)
                with k.loop(start, start + half, 2 * LANES) as position:
                    for first in (position, position + half):
                        store(row.along(axis, Strip(first, 2 * LANES)))
                start += 2 * half
            for strip in k.wide_strips(start, stop, LANES, self.strips):
                store(row.along(axis, strip), bypass)
        k.finish()
        return k


@dataclass(frozen=True)
class MapByColumns:
    """Takes each strip of columns down a run of rows, so that what depends only on the column stays in registers."""

    formula: Formula

    def emit(self, target: Target) -> Function:
        k, stores = Body(target), self.formula.stores
        outside = Point(k, self.formula)
        for strip in k.strips(k.start, k.stop, LANES):
            column = outside.along(1, strip)
            column.hoist(number for number, _ in stores)
            with k.each_row(column) as point:
                for number, place in stores:
                    point.store(number, place)
        k.finish()
        return k
