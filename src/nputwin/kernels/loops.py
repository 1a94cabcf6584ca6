"""The loop nest that `map`, `gather` and `row` share: each task takes a block of rows and columns."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from operator import and_
from typing import NamedTuple

from nputwin.graph import dims
from nputwin.graph.dims import Dim, Shape
from nputwin.jit.vector import Vector, at_most, select
from nputwin.kernels.family import Address, Kernel, Tiling, Word
from nputwin.kernels.formula import Formula
from nputwin.kernels.group import Group
from nputwin.kernels.point import Point

LANES = 16
"""Logical lanes, on every processor, so that sums are added in one order. LLVM fits them to its registers."""

_LEAST_TASK_CYCLES = 8_000
_MOST_TASK_CYCLES = 20_000_000
_TASKS_PER_THREAD = 8
_LONG_ROW = 256
_LARGE_BYTES = 24 << 20


class Blocks(NamedTuple):
    """The last axis gives the columns, and all the others the rows."""

    extents: tuple[Word, ...]
    rows: Word
    rows_per_task: Word
    columns_per_task: Word
    column_blocks: Word


def split_into_blocks(
    tiling: Tiling, extents: Shape, cost: Dim, threads: int | None, multiple: int
) -> tuple[Blocks, Dim, Dim]:
    """The blocks, their number and the cycles for each. `cost` is that of one position, in vector instructions.

    With no number of threads, each position is a task.
    """
    rows, columns, cost = dims.product(extents[:-1]), extents[-1], dims.maximum(cost, 1)
    size: Dim = 1
    if threads is not None:
        share = dims.minimum(rows * columns // (threads * _TASKS_PER_THREAD), 16 * _MOST_TASK_CYCLES // cost)
        size = dims.round_up(dims.maximum(share, 16 * _LEAST_TASK_CYCLES // cost + 1), multiple)
    rows_per_task, column_blocks = dims.maximum(size // dims.maximum(columns, 1), 1), dims.ceil_div(columns, size)
    blocks = Blocks(tiling.words_for(extents), *tiling.words_for([rows, rows_per_task, size, column_blocks]))
    return blocks, dims.ceil_div(rows, rows_per_task) * column_blocks, dims.minimum(size, rows * columns) * cost // 16


def too_short(group: Group) -> int:
    """An axis of at most this extent would leave most lanes idle. Part of a strip of look-ups is slower still."""
    return LANES // 2 if any(term.op == "bound" for term in group.terms) else LANES // 4


def strips_at_once(formula: Formula, extents: Shape) -> int:
    """Two fill a cache line with 16-bit elements, and overlap their work. It costs more code, so only for long rows."""
    is_short = isinstance(extents[-1], int) and extents[-1] < _LONG_ROW
    return 2 if formula.streams(len(extents) - 1) and not is_short else 1


def is_large(tiling: Tiling, group: Group) -> Word:
    """Whether the results would push themselves out of the last cache before anything reads them."""
    buffers = [place.buffer for _, place in group.stores if place.buffer is not None]
    return tiling.word(dims.minimum(sum(x.type.size * x.dtype.itemsize for x in buffers) // _LARGE_BYTES, 1))


def bypasses_caches(k: Kernel, formula: Formula, large: Word) -> Vector | None:
    """Large results are written without being read first, unless they replace what is being read anyway."""
    if not k.target.is_x86:
        return None
    loads = [step.place for step in formula.instructions if step.op == "load" and step.place]
    read, written = (
        [k.pointer(x.start).address for x in places if isinstance(x.start, Address)]
        for places in (loads, [place for _, place in formula.stores])
    )
    return reduce(and_, (x.differs(y) for x in read for y in written), k.read(large).differs(0))


def unravel(number: Vector, extents: Sequence[Vector]) -> list[Vector]:
    """The position with this number, counting along the last axis first."""
    position = []
    for extent in reversed(extents[1:]):
        position.append(number % extent)
        number = number // extent
    return [number, *reversed(position)][: len(extents)]


@contextmanager
def each_run(
    k: Kernel, first: Vector, stop: Vector, extents: Sequence[Vector], most: int | None = None
) -> Iterator[tuple[Vector, list[Vector], Vector]]:
    """Loop over runs of positions along the last axis. Gives the first one's number and position, and the length.

    It counts like an odometer, so that only the first run takes a division.
    """
    counters, start = [k.variable(place) for place in unravel(first, extents)], k.variable(first)
    with k.forever() as runs:
        runs.leave_if((begun := start.value) >= stop)
        length = at_most(extents[-1] - counters[-1].value, stop - begun)
        length = length if most is None else at_most(length, most)
        yield begun, [counter.value for counter in counters], length
        start.value, carry = begun + length, length
        for axis, counter in reversed(list(enumerate(counters))):
            moved = counter.value + carry
            wraps = moved.equals(extents[axis])
            counter.value, carry = select(wraps, 0, moved) if axis else moved, wraps.to(carry.dtype)


@contextmanager
def each_position(
    k: Kernel, first: Vector, stop: Vector, extents: Sequence[Vector]
) -> Iterator[tuple[Vector, list[Vector]]]:
    """Loop over positions by number."""
    if len(extents) < 2:
        with k.loop(first, stop) as number:
            yield number, [number][: len(extents)]
    else:
        with each_run(k, first, stop, extents) as (number, (*outer, column), length), k.loop(0, length) as step:
            yield number + step, [*outer, column + step]


def block_of_task(k: Kernel, blocks: Blocks) -> tuple[Vector, Vector, list[Vector], Vector, Vector]:
    """Where this task's rows start and stop, the extents that they count through, and the same of its columns."""
    *leading, columns = map(k.read, blocks.extents)
    rows_per_task, columns_per_task, column_blocks = map(k.read, blocks[2:])
    first, start = k.task // column_blocks * rows_per_task, k.task % column_blocks * columns_per_task
    last = at_most(first + rows_per_task, k.read(blocks.rows))
    return first, last, leading, start, at_most(start + columns_per_task, columns)


@contextmanager
def each_row(k: Kernel, blocks: Blocks, outside: Point) -> Iterator[tuple[Point, Vector, Vector]]:
    """Loop over this task's rows. Gives the point at the row, and where the task's columns start and stop."""
    first, last, leading, start, stop = block_of_task(k, blocks)
    with each_position(k, first, last, leading) as (_, position):
        yield outside.at(dict(enumerate(position))), start, stop
