"""A task multiplies one block into scratch, and then runs the fused epilogue over it while it is in cache."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from nputwin.formats import dtypes
from nputwin.formats.dtypes import DType
from nputwin.jit.function import Function, Index
from nputwin.jit.memory import Pointer
from nputwin.jit.target import Target
from nputwin.jit.vector import Vector, at_most, select
from nputwin.kernels.blocks import Body, call_body
from nputwin.kernels.family import Kernel
from nputwin.kernels.formula import Formula
from nputwin.kernels.gemm.micro import HINT_WORDS, Arguments
from nputwin.kernels.loops import LANES, unravel
from nputwin.kernels.point import Point
from nputwin.kernels.row_tables import PITCH

Limited = Literal["columns", "terms"]
"""What a task cuts short, at a number that it reads from memory."""


MOST_HINTS = 3
_HINTS, _BATCH, RUN_OFFSETS = 0, 16, 32
"""Where these lie in scratch, in words."""


class Header(NamedTuple):
    """A description is the position of one for `FillTables`. The other offsets count bytes."""

    multiply: Any
    pack: Any
    """0 if b is packed already."""
    epilogue: Any
    fill_tables: Any
    a: Any
    a_offset: Any
    b: Any
    b_offset: Any
    limit: Any
    """The buffer of a number at which a task cuts its columns or its terms short, if it does either."""
    cuts_columns: Any
    cuts_terms: Any
    rows_description: Any
    """Over the batch and the rows. The first table has the addresses of a's."""
    batch_description: Any
    runs_description: Any
    hints: Any
    """The position of a `Hint` for each of `hint_count`."""
    hint_count: Any
    rows: Any
    columns: Any
    runs: Any
    run_length: Any
    a_step: Any
    b_step: Any
    """From one term of the sum to the next."""
    b_column_stride: Any
    b_itemsize: Any
    itemsize: Any
    height: Any
    width: Any
    """With `height`, a task's block."""
    chunk: Any
    """Columns that are multiplied before the epilogue runs."""
    keeps: Any
    """1 if the panels of a b that is not constant are kept for the next block of rows."""
    row_blocks: Any
    column_blocks: Any
    tables_offset: Any
    sums_offset: Any


class Hint(NamedTuple):
    """A matrix that the epilogue will touch."""

    buffer: Any
    offset_bytes: Any
    itemsize: Any
    table: Any


def emit_epilogue(line: Point, sums: Pointer, left: Vector, right: Vector) -> None:
    """Finish and store these columns of one row. `sums` starts at the first, and is padded to whole strips."""
    formula = line.formula
    result = next(number for number, step in enumerate(formula.instructions) if step.op == "anchor")
    line.hoist(number for number, _ in formula.stores)
    for strip in line.k.strips(left, right, LANES):
        point = line.along(len(line.position), strip)
        point.values[result] = (sums + (strip.start - left)).load(LANES)
        for number, place in formula.stores:
            point.store(number, place)


@dataclass(frozen=True)
class Epilogue:
    """A body whose extras are the address of the sums and the stride of their rows."""

    formula: Formula
    dtype: DType

    def emit(self, target: Target) -> Function:
        k = Body(target, extras=2)
        sums, stride = Pointer.at(k, k.extras[0], self.dtype), k.extras[1]
        with k.each_row(Point(k, self.formula)) as line:
            emit_epilogue(line, sums + line.position[0] * stride, k.start, k.stop)
        k.finish()
        return k


@dataclass(frozen=True)
class Gemm:
    """One routine for every matmul: all that differs between them is in its header."""

    def emit(self, target: Target) -> Function:
        k = Kernel(target)
        given, words = k.header(Header), k.scratch(dtypes.int64)
        chunk, keeps, width = given.chunk, given.keeps, given.width
        is_packed = given.pack.equals(0)  # if not, tasks that share panels follow each other
        blocks = (given.row_blocks, given.column_blocks)
        batch, slow, fast = unravel(
            k.task, [k.constant(0), select(is_packed, *blocks), select(is_packed, *blocks[::-1])]
        )
        row_block, column_block = select(is_packed, slow, fast), select(is_packed, fast, slow)
        top, first = row_block * given.height, column_block * width
        rows, stop = at_most(given.rows - top, given.height), at_most(first + width, given.columns)

        def fill(description: Vector, tables: Pointer, start: Index, count: Index, origin: Index = 0) -> None:
            k.call(given.fill_tables, k.address_of(description), tables.address, start, count, origin)

        tables, sums = k.scratch(dtypes.int64, given.tables_offset), k.scratch(dtypes.uint8, given.sums_offset)
        fill(given.rows_description, tables, batch * given.rows + top, rows, k.base(given.a) + given.a_offset)
        (words + _BATCH).store(k.constant(0))
        (words + RUN_OFFSETS).store(k.constant(0))
        with k.when(batch > 0):
            fill(given.batch_description, words + _BATCH, batch, 1)
        with k.when(given.runs > 1):
            fill(given.runs_description, words + RUN_OFFSETS, 0, given.runs)
        b, depth = k.base(given.b) + given.b_offset, given.runs * given.run_length
        matrix, sums_stride = (words + _BATCH).load(), chunk + LANES  # which keeps rows in different cache sets

        def multiply(left: Vector, right: Vector, rows: Index, run_length: Vector, reuses: Vector) -> None:
            arguments = Arguments(
                c=sums.address,
                c_stride=sums_stride,
                row_addresses=tables.address,
                run_offsets=(words + RUN_OFFSETS).address,
                b=b + (matrix + left * given.b_column_stride) * given.b_itemsize,
                rows=rows,
                columns=right - left,
                runs=given.runs,
                run_length=run_length,
                a_step=given.a_step,
                b_step=given.b_step,
                b_column_stride=given.b_column_stride,
                pack=given.pack,
                panel=(sums + (given.height * sums_stride + keeps * (left - first) * depth) * given.itemsize).address,
                panel_rows=depth,
                keeps=keeps,
                reuses=reuses,
                hints=(words + _HINTS).address,
                hint_count=given.hint_count,
            )
            k.call(given.multiply, *arguments)

        reuses, most = k.variable((k.previous >= k.task - row_block).to(dtypes.int64) * keeps), k.variable(0)
        with k.when((given.cuts_columns | given.cuts_terms).differs(0)):
            with k.when(keeps > reuses.value), k.loop(first, stop, chunk) as left:  # a later block may reach further
                multiply(left, at_most(left + chunk, stop), 0, given.run_length, reuses.value)
            reuses.value, most.value = keeps, Pointer.at(k, k.base(given.limit), dtypes.int64).load()
        stop = select(given.cuts_columns.differs(0), at_most(stop, most.value), stop)
        run_length = select(given.cuts_terms.differs(0), at_most(given.run_length, most.value), given.run_length)
        with k.loop(first, stop, chunk) as left:
            with k.loop(0, given.hint_count) as number:
                listed = Pointer.at(k, k.address_of(given.hints + number * len(Hint._fields)), dtypes.int64)
                hint = Hint(*((listed + field).load() for field in range(len(Hint._fields))))
                corner = k.base(hint.buffer) + hint.offset_bytes + left * hint.itemsize
                for field, word in enumerate([corner, hint.itemsize, (tables + hint.table * PITCH).address]):
                    (words + _HINTS + number * HINT_WORDS + field).store(word)
            multiply(left, right := at_most(left + chunk, stop), rows, run_length, reuses.value)
            call_body(k, given.epilogue, tables, rows, left, right, sums.address, sums_stride)
        k.finish()
        return k
