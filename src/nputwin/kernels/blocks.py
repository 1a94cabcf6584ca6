"""The loop nest that `map`, `gather` and `row` share: each task takes a block of rows and columns.

One routine finds a task's block and fills its row tables. It calls the body, which is all that a formula needs.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

from nputwin.formats import dtypes
from nputwin.graph import dims
from nputwin.graph.dims import Dim
from nputwin.jit.compiler import Routine
from nputwin.jit.function import Function, Index
from nputwin.jit.memory import Pointer
from nputwin.jit.target import Target
from nputwin.jit.vector import Vector, at_most
from nputwin.kernels.family import Callee, CpuFunction, Kernel, Launch, RowTable, Tiling
from nputwin.kernels.point import Point
from nputwin.kernels.row_tables import MOST_ROWS, PITCH, FillTables, RowTables

_LEAST_TASK_CYCLES = 8_000
_MOST_TASK_CYCLES = 20_000_000
_TASKS_PER_THREAD = 8


class Body(CpuFunction):
    """Computes the columns from `start` to `stop` of so many `rows`, at least one. Each caller may add `extras`."""

    hides_counters = True

    def __init__(self, target: Target, extras: int = 0) -> None:
        super().__init__(target, 7 + extras)
        _, _, tables, _, self.rows, self.start, self.stop, *self.extras = self.arguments
        self._tables = Pointer.at(self, tables, dtypes.int64)

    def row_offset(self, table: RowTable, row: Vector) -> Vector:
        return (self._tables + table.number * PITCH + row).load_fixed()

    @contextmanager
    def each_row(self, outside: Point, has_rows: bool = True) -> Iterator[Point]:
        with self.loop(0, self.rows if has_rows else 1) as row:
            yield outside.at({0: row} if has_rows else {})


def call_body(
    k: Kernel, body: Vector, tables: Pointer, rows: Vector, start: Vector, stop: Vector, *extras: Index
) -> None:
    tiling, bases, _, scratch, _ = k.arguments
    fault = k.call(body, tiling, bases, tables.address, scratch, rows, start, stop, *extras)
    with k.when(fault.differs(0), likely=False):
        k.finish(fault)


class _Header(NamedTuple):
    body: Any
    fill_tables: Any
    description: Any
    """The position of the row tables', or 0 if there are none."""
    tables_offset_bytes: Any
    rows: Any
    columns: Any
    rows_per_task: Any
    rows_per_call: Any
    columns_per_task: Any
    column_blocks: Any


def new_tiling() -> Tiling:
    return Tiling.with_header(_Header)


def launch_blocks(
    body: Routine,
    tiling: Tiling,
    tables: RowTables,
    columns: Dim,
    cost: Dim,
    threads: int | None,
    multiple: int,
    rows_per_call: int = MOST_ROWS,
    scratch_bytes: Dim = 0,
) -> Launch:
    """`cost` is that of one position, in vector instructions. With no number of threads, each position is a task."""
    rows, cost = dims.product(tables.extents), dims.maximum(cost, 1)
    size: Dim = 1
    if threads is not None:
        share = dims.minimum(rows * columns // (threads * _TASKS_PER_THREAD), 16 * _MOST_TASK_CYCLES // cost)
        size = dims.round_up(dims.maximum(share, 16 * _LEAST_TASK_CYCLES // cost + 1), multiple)
    rows_per_task, column_blocks = dims.maximum(size // dims.maximum(columns, 1), 1), dims.ceil_div(columns, size)
    description, start_bytes = tables.describe(tiling) if tables.strides else 0, dims.round_up(scratch_bytes, 64)
    sizes = (rows, columns, rows_per_task, rows_per_call, size, column_blocks)
    tiling.fill_header(_Header(Callee(body), Callee(FillTables()), description, start_bytes, *sizes))
    tasks, cycles = dims.ceil_div(rows, rows_per_task) * column_blocks, dims.minimum(size, rows * columns) * cost // 16
    return Launch(Blocks(), tiling, tasks, cycles, start_bytes + tables.size_bytes)


@dataclass(frozen=True)
class Blocks:
    def emit(self, target: Target) -> Function:
        k = Kernel(target)
        given = k.header(_Header)
        first = k.task // given.column_blocks * given.rows_per_task
        start = k.task % given.column_blocks * given.columns_per_task
        last, stop = (
            at_most(first + given.rows_per_task, given.rows),
            at_most(start + given.columns_per_task, given.columns),
        )
        tables = k.scratch(dtypes.int64, given.tables_offset_bytes)
        with k.loop(first, last, given.rows_per_call) as top:
            rows = at_most(last - top, given.rows_per_call)
            with k.when(given.description.differs(0)):
                k.call(given.fill_tables, k.address_of(given.description), tables.address, top, rows, 0)
            call_body(k, given.body, tables, rows, start, stop)
        k.finish()
        return k
