"""Tables of rows' offsets, which stand for any number of leading axes, so that one kernel serves every rank.

A table has an entry for each of the rows that a kernel is called for. Accesses that move alike share one.
"""

from dataclasses import dataclass, field

from nputwin.formats import dtypes
from nputwin.graph.dims import Dim, Shape, is_literal
from nputwin.jit.function import Function, Variable
from nputwin.jit.memory import Pointer
from nputwin.jit.target import Target
from nputwin.jit.vector import Vector, at_most, lane_numbers, select
from nputwin.kernels.family import RowTable, Tiling

MOST_ROWS = 160
SPARE = 8
"""Entries are written so many at a time, so up to that many past the last."""
PITCH = MOST_ROWS + SPARE
_MOST_AXES = 64


@dataclass
class RowTables:
    """The leading axes of a loop nest, and the strides along them for which there are tables."""

    extents: Shape
    strides: list[Shape] = field(default_factory=list)
    reserved: int = 0
    """So many of the first tables are shared with no access."""

    def table_for(self, strides: Shape) -> RowTable | int:
        """0 for an access that is the same in every row."""
        own = strides[: len(self.extents)]
        if all(is_literal(stride, 0) for stride in own):
            return 0
        if own not in self.strides[self.reserved :]:
            self.strides.append(own)
        return RowTable(self.strides.index(own, self.reserved))

    @property
    def size_bytes(self) -> int:
        return 8 * PITCH * len(self.strides)

    def describe(self, tiling: Tiling) -> int:
        """Add what `FillTables` reads, and return its position."""
        words: list[Dim] = [len(self.extents), len(self.strides), *self.extents]
        start = len(tiling.words)
        tiling.words += [*words, *(stride for strides in self.strides for stride in strides)]
        return start


@dataclass(frozen=True)
class FillTables:
    """`fill(description, tables, first, count, origin)`: the offsets of `count` rows, at least 1, from row `first` on.

    `origin` is added to those of the first table. It counts like an odometer, so only the first row takes divisions.
    """

    def emit(self, target: Target) -> Function:
        f = Function(target, 5)
        description, tables = (Pointer.at(f, x, dtypes.int64) for x in f.arguments[:2])
        (first, count, origin), counters = f.arguments[2:], Pointer.on_stack(f, dtypes.int64, _MOST_AXES)
        axes, extents = description.load(), description + 2
        last = axes - 1
        with f.loop(0, (description + 1).load()) as number:
            strides, table = extents + (number + 1) * axes, tables + number * PITCH
            rest, offset = f.variable(first), f.variable(select(number.equals(0), origin, 0))
            with f.loop(0, last) as from_last:
                extent, axis = (extents + (last - from_last)).load(), last - from_last
                place, rest.value = rest.value % extent, rest.value // extent
                (counters + axis).store(place)
                offset.value = offset.value + place * (strides + axis).load()
            counters.store(rest.value)
            offset.value = offset.value + rest.value * strides.load()

            _fill(f, table, count, offset, counters + last, extents + last, strides + last, last > 0)
        f.finish()
        return f


def _fill(
    f: Function,
    table: Pointer,
    count: Vector,
    offset: Variable,
    counters: Pointer,
    extents: Pointer,
    strides: Pointer,
    has_lines: Vector,
) -> None:
    """Run after run of the last axis, at which the three pointers are. Short ones go several to a vector."""
    done, column, columns, stride = f.variable(0), f.variable(counters.load()), extents.load(), strides.load()
    before, lanes = select(has_lines, f.constant(-1), 0), lane_numbers(f.builder, SPARE)
    lines, line_stride = (extents + before).load(), (strides + before).load()
    is_short = has_lines & (columns <= SPARE // 2)
    together = select(columns > 2, f.constant(2), select(columns > 1, f.constant(4), SPARE))  # lines in a vector
    plain, joined = lanes * stride, f.variable(lanes)
    with f.when(is_short):
        line_of_lane = lanes * (256 // columns + 1) >> 8
        joined.value = plain + line_of_lane * (line_stride - columns * stride)
    with f.forever() as runs:
        joins, line = is_short & column.value.equals(0), (counters + before).load()
        length = at_most(select(joins, (lines - line) * columns, columns - column.value), count - done.value)
        entries, step = (
            f.variable(select(joins, joined.value, plain) + offset.value),
            select(joins, together * line_stride, SPARE * stride),
        )
        with f.loop(done.value, done.value + length, select(joins, together * columns, SPARE)) as row:
            (table + row).store(entries.value)
            entries.value = entries.value + step
        done.value = done.value + length
        runs.leave_if(done.value >= count)
        with f.when(joins):
            (counters + -1).store(lines - 1)
            offset.value = offset.value + (lines - 1 - line) * line_stride
        offset.value, column.value = offset.value - column.value * stride, f.constant(0)
        carried = f.variable(0)
        with f.forever() as carry:
            carried.value = axis = carried.value - 1
            place, own = (counters + axis).load() + 1, (strides + axis).load()
            wraps = place.equals((extents + axis).load())
            (counters + axis).store(select(wraps, 0, place))
            offset.value = offset.value + select(wraps, own - place * own, own)
            carry.leave_if(~wraps)
