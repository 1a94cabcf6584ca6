"""`map`: any chain of elementwise operators, with broadcasts, casts and strided views, in one pass over memory."""

from dataclasses import dataclass

from nputwin.graph.bindings import estimate
from nputwin.jit.function import Function, Strip
from nputwin.jit.target import Target
from nputwin.jit.vector import Vector, select
from nputwin.kernels.family import Kernel, Launch, Machine, Tiling, Word
from nputwin.kernels.formula import Formula, describe
from nputwin.kernels.group import Group
from nputwin.kernels.loops import (
    LANES,
    Blocks,
    bypasses_caches,
    each_row,
    is_large,
    split_into_blocks,
    strips_at_once,
    too_short,
)
from nputwin.kernels.point import Point

NAME = "map"

_LIGHT = 128
"""The cost below which a formula waits for memory."""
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
    return [
        Launch(
            Map(formula, blocks, strips_at_once(formula, group.extents), is_large(tiling, group)), tiling, tasks, cycles
        )
    ]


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

    def emit(self, target: Target) -> Function:
        k, stores, axis = Kernel(target), self.formula.stores, len(self.blocks.extents) - 1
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
