"""`row`: reductions fused with the work around them, while a row is in cache.

Softmax, the norms and dynamic quantisation are all this kernel. Lanes normally run along the row. Where the rows
are very short, or lie side by side in memory, each lane takes a row of its own instead.
"""

from contextlib import ExitStack
from dataclasses import dataclass

from nputwin.graph import dims
from nputwin.graph.core import Value
from nputwin.graph.dims import is_literal
from nputwin.jit.function import Function, Index
from nputwin.jit.memory import Pointer
from nputwin.jit.target import Target
from nputwin.jit.vector import Vector, at_most
from nputwin.kernels.blocks import Body, launch_blocks, new_tiling
from nputwin.kernels.family import Address, Launch, Machine, Word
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
from nputwin.kernels.reducers import Pass, Reducer, passes_of
from nputwin.kernels.row_tables import RowTables

NAME = "row"

_STRIPS_PER_BLOCK = 256
_BLOCKS = (32,)
"""Lengths that are compiled in, as a block quantiser's is, so that no loop keeps its rows from overlapping."""


def supports(group: Group) -> str | None:
    return None if group.anchor is None and group.inner else "it takes only reductions and the work around them"


def tile(group: Group, machine: Machine) -> list[Launch]:
    return [_tile(group, machine.threads)]


def tile_by_rows(group: Group, limit: Value | None) -> Launch:
    """With a task for each row, in order. `limit` holds one int64, at which a task cuts its row short."""
    return _tile(group, None, limit)


def _tile(group: Group, threads: int | None, limit: Value | None = None) -> Launch:
    group, tiling = group.coalesced(), new_tiling()
    outer, inner = group.extents[: -group.inner], group.extents[-group.inner :]
    across, rows = lanes_take_rows(group), RowTables(outer[:-1])
    formula = describe(group, tiling, len(outer) - 1 if across else len(group.extents) - 1, rows)
    length = dims.product(inner[:-1]) * (inner[-1] if across else dims.round_up(inner[-1], LANES))
    saved = sum(formula.instructions[n].dtype.itemsize for sweep in passes_of(formula, not across) for n in sweep.saves)
    cost = length * formula.cost + (0 if across else 1000)
    is_block = not across and inner[-1] in _BLOCKS
    strips = 2 if is_block else 1 if across else strips_at_once(formula, inner[-1])
    extents = (*tiling.words_for(inner[:-1]), tiling.stride(inner[-1], _BLOCKS if is_block else ()))
    large, most = is_large(tiling, group) if strips > 1 else None, tiling.address(limit, 0) if limit else None
    body = Row(formula, extents, tiling.word(length), across, strips, large, most)
    return launch_blocks(
        body, tiling, rows, outer[-1], cost, threads, LANES if across else 1, scratch_bytes=length * saved
    )


def lanes_take_rows(group: Group) -> bool:
    """This sets the order of addition, so it looks at the graph alone: not at the processor, nor at a run."""
    last_outer, length = len(group.extents) - group.inner - 1, dims.product(group.extents[-group.inner :])
    if is_literal(group.extents[last_outer], 1):
        return False
    loads = [term.access.strides for term in group.terms if term.op == "load" and term.access is not None]
    moving = [strides for strides in loads if not is_literal(strides[-1], 0) and not is_literal(strides[last_outer], 0)]
    side_by_side = bool(moving) and all(is_literal(strides[last_outer], 1) for strides in moving)
    return side_by_side or (isinstance(length, int) and length <= too_short(group))


@dataclass(frozen=True)
class Row:
    formula: Formula
    inner_extents: tuple[Word | int, ...]
    padded_length: Word
    across: bool
    strips: int
    large: Word | None
    limit: Address | None

    def emit(self, target: Target) -> Function:
        k, formula = Body(target), self.formula
        k.hides_counters = self.large is None  # as in `Map`
        passes, extents = passes_of(formula, not self.across), [k.index(k.number(n)) for n in self.inner_extents]
        if self.limit is not None:
            extents[-1] = at_most(extents[-1], k.pointer(self.limit).load())
        saved: dict[int, Pointer] = {}
        offset_bytes: Index = 0
        for number in (number for sweep in passes for number in sweep.saves):
            saved[number] = k.scratch(formula.instructions[number].dtype, offset_bytes)
            offset_bytes = k.read(self.padded_length) * saved[number].dtype.itemsize + offset_bytes
        last_outer = min(formula.inner) - 1
        with k.each_row(Point(k, formula), has_rows=last_outer > 0) as rows:
            for strip in k.strips(k.start, k.stop, LANES if self.across else 1):
                row = rows.along(last_outer, strip)
                for sweep in passes:
                    self._sweep(k, row, sweep, extents, saved, sweep is passes[-1], len(passes) > 1)
                for number, place in formula.stores:
                    if not place.axes() & formula.inner:
                        row.store(number, place)
        k.finish()
        return k

    def _sweep(
        self,
        k: Body,
        row: Point,
        sweep: Pass,
        extents: list[Vector],
        saved: dict[int, Pointer],
        is_last: bool,
        has_several: bool,
    ) -> None:
        instructions, lanes = self.formula.instructions, 1 if self.across else LANES
        *leading_axes, last_axis = sorted(self.formula.inner)
        row.hoist(sweep.roots(self.formula))
        bypass = bypasses_caches(k, self.formula, self.large)
        reducers = {number: Reducer(k, instructions[number], LANES) for number in sweep.reductions}
        with ExitStack() as loops:
            line, line_number = row, k.constant(0)
            for axis, extent in zip(leading_axes, extents, strict=False):
                line = line.at({axis: loops.enter_context(k.loop(0, extent))})
                line_number = line_number * extent + line.position[axis]
            line_start = line_number * ((extents[-1] + (lanes - 1)) & -lanes)
            block = loops.enter_context(k.loop(0, extents[-1], _STRIPS_PER_BLOCK * lanes))
            for strip in k.wide_strips(
                block, at_most(block + _STRIPS_PER_BLOCK * lanes, extents[-1]), lanes, self.strips
            ):
                point, width = line.along(last_axis, strip), max(strip.lanes, LANES)
                for load in self.formula.streams(last_axis) if is_last and strip.lanes > LANES else ():
                    row_stride = load.place.strides[min(self.formula.inner) - 1] if load.place else 0
                    if isinstance(row_stride, Word) and not load.operands:
                        # The next row arrives while this one is finished from cache, if there was an earlier pass.
                        point.prefetch(load, k.number(row_stride) if has_several else None)
                for number in sweep.restores:  # scratch is padded to whole strips
                    point.values[number] = (saved[number] + line_start + strip.start).load(width)
                for number, reducer in reducers.items():
                    reducer.include(point.value(instructions[number].operands[0]), strip)
                for number in sweep.saves:
                    (saved[number] + line_start + strip.start).store(point.value(number).splat(width))
                for number, place in sweep.stores:
                    point.store(number, place, bypass if strip.lanes > LANES else None)
            for reducer in reducers.values():
                reducer.end_block()
        for number, reducer in reducers.items():
            row.values[number] = reducer.lanes if self.across else reducer.lanes.fold(reducer.combine)
