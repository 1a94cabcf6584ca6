"""`map`: any chain of elementwise operators, with broadcasts, casts and strided views, in one pass over memory."""

from dataclasses import dataclass

from nputwin.graph.bindings import estimate
from nputwin.jit.function import Function, Strip
from nputwin.jit.target import Target
from nputwin.jit.vector import Vector, select
from nputwin.kernels.family import Address, Kernel, Launch, Machine, Tiling, Word
from nputwin.kernels.formula import Formula, describe
from nputwin.kernels.group import Group
from nputwin.kernels.loops import (
    LANES,
    Blocks,
    block_of_task,
    bypasses_caches,
    each_row,
    each_run,
    is_large,
    split_into_blocks,
    strips_at_once,
    too_short,
)
from nputwin.kernels.point import Point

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
    group = _with_a_long_axis_last(group.coalesced())
    tiling = Tiling()
    formula = describe(group, tiling, len(group.extents) - 1)
    blocks, tasks, cycles = split_into_blocks(tiling, group.extents, formula.cost, machine.threads, 4 * LANES)
    if _reloads_weights(formula, group):
        return [Launch(MapByColumns(formula, blocks), tiling, tasks, cycles)]
    return [
        Launch(
            Map(formula, blocks, strips_at_once(formula, group.extents), is_large(tiling, group)), tiling, tasks, cycles
        )
    ]


def _reloads_weights(formula: Formula, group: Group) -> bool:
    """Whether much of what it loads is the same for every row, as in a depthwise convolution."""
    columns = frozenset([len(group.extents) - 1])
    same = sum(
        step.op == "load" and axes == columns for step, axes in zip(formula.instructions, formula.axes, strict=True)
    )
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
    blocks: Blocks
    strips: int
    large: Word
    same: tuple[Address, Address] | None = None
    """For a copy: there is nothing to do if these are one place."""

    def emit(self, target: Target) -> Function:
        k, stores, axis = Kernel(target), self.formula.stores, len(self.blocks.extents) - 1
        if self.same is not None:
            with k.when(k.pointer(self.same[0]).address.equals(k.pointer(self.same[1]).address)):
                k.finish()
        bypass = bypasses_caches(k, self.formula, self.large) if self.strips > 1 else None

        def store(point: Point, past_caches: Vector | None = None) -> None:
            is_wide = point.strip.lanes > LANES
            for load in self.formula.streams(axis) if is_wide else ():
                if not load.operands:  # what follows a row that was looked up is not wanted
                    point.prefetch(load, _AHEAD_BYTES // load.dtype.itemsize if axis else None)
            for number, place in stores:
                point.store(number, place, past_caches if is_wide else None)

        with each_row(k, self.blocks, Point(k, self.formula)) as (row, start, stop):
            row.hoist(number for number, _ in stores)
            if not axis and self.strips > 1 and self.formula.cost < _LIGHT:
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
    blocks: Blocks

    def emit(self, target: Target) -> Function:
        k, stores, axis = Kernel(target), self.formula.stores, len(self.blocks.extents) - 1
        (first, last, leading, start, stop), outside = block_of_task(k, self.blocks), Point(k, self.formula)
        with each_run(k, first, last, leading, _RUN) as (_, (*outer, top), length):
            for strip in k.strips(start, stop, LANES):
                column = outside.at(dict(enumerate(outer))).along(axis, strip)
                column.hoist(number for number, _ in stores)
                with k.loop(top, top + length) as row:
                    point = column.at({axis - 1: row})
                    for number, place in stores:
                        point.store(number, place)
        k.finish()
        return k
