"""Tables of rows' offsets, which stand for any number of leading axes, so that one kernel serves every rank.

A table has an entry for each of the rows that a kernel is called for. Accesses that move alike share one.
"""

from dataclasses import dataclass, field

from nputwin.formats import dtypes
from nputwin.graph.dims import Dim, Shape, is_literal
from nputwin.jit.function import Function
from nputwin.jit.memory import Pointer
from nputwin.jit.target import Target
from nputwin.jit.vector import at_most, lane_numbers, select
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

            done, column = f.variable(0), f.variable((counters + last).load())
            columns, stride = (extents + last).load(), (strides + last).load()
            steps = lane_numbers(f.builder, SPARE) * stride
            with f.forever() as runs:
                length = at_most(columns - column.value, count - done.value)
                with f.loop(0, length, SPARE) as step:
                    (table + (done.value + step)).store(steps + (offset.value + step * stride))
                done.value = done.value + length
                runs.leave_if(done.value >= count)
                offset.value, column.value = offset.value - column.value * stride, f.constant(0)
                carried = f.variable(last)
                with f.forever() as carry:
                    carried.value = axis = carried.value - 1
                    place, own = (counters + axis).load() + 1, (strides + axis).load()
                    wraps = place.equals((extents + axis).load())
                    (counters + axis).store(select(wraps, 0, place))
                    offset.value = offset.value + select(wraps, own - place * own, own)
                    carry.leave_if(~wraps)
        f.finish()
        return f
