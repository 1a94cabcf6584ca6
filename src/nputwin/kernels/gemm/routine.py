"""A task multiplies one block into scratch, and then runs the fused epilogue over it while it is in cache."""

import math
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from nputwin.formats import dtypes
from nputwin.formats.dtypes import DType
from nputwin.jit.function import Function, Index
from nputwin.jit.memory import Pointer
from nputwin.jit.target import Target
from nputwin.jit.vector import Vector, at_most
from nputwin.kernels.family import Address, Kernel, Strided, Word, offset_of
from nputwin.kernels.formula import Formula, Place
from nputwin.kernels.gemm.micro import Arguments
from nputwin.kernels.loops import LANES, each_position, unravel
from nputwin.kernels.point import Point

Limited = Literal["columns", "terms"]
"""What a task cuts short, at a number that it reads from memory."""


class Sizes(NamedTuple):
    b_step: Any
    """From one term of the sum to the next."""
    height: Any
    width: Any
    """With `height`, a task's block."""
    chunk: Any
    """Columns that are multiplied before the epilogue runs."""
    keeps: Any
    """1 if the panels of a b that is not constant are kept for the next block of rows."""
    row_blocks: Any
    column_blocks: Any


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
class Gemm:
    formula: Formula
    dtype: DType
    is_packed: bool
    hinted: tuple[Place, ...]
    multiply: Word
    a: Strided
    b: Strided
    extents: tuple[Word, ...]
    terms: tuple[Word, ...]
    term_strides: tuple[Word, ...]
    sizes: Sizes
    limit: tuple[Limited, Address] | None

    def emit(self, target: Target) -> Function:
        k, batch_axes = Kernel(target), len(self.b.strides) - 1
        extents, terms, term_strides = (list(map(k.read, x)) for x in (self.extents, self.terms, self.term_strides))
        b_step, height, width, chunk, keeps, row_blocks, column_blocks = k.read_named(self.sizes)
        if self.is_packed:
            *batch, row_block, column_block = unravel(k.task, [*extents[:batch_axes], row_blocks, column_blocks])
        else:  # tasks that share panels follow each other
            *batch, column_block, row_block = unravel(k.task, [*extents[:batch_axes], column_blocks, row_blocks])
        top, first, row_extents = row_block * height, column_block * width, extents[batch_axes:-1]
        bottom, stop = at_most(top + height, math.prod(row_extents)), at_most(first + width, extents[-1])

        addresses, runs, c_stride = k.scratch(dtypes.int64), k.index(math.prod(terms[:-1])), chunk + LANES
        offsets, a, a_strides = addresses + height, k.pointer(self.a.address), list(map(k.read, self.a.strides))
        hints, tables = offsets + runs, height + runs + len(self.hinted) * (height + 1)
        c = k.scratch(self.dtype, 8 * ((tables + 7) & -8))  # its stride keeps rows in different cache sets
        with k.loop(0, runs) as run:
            (offsets + run).store(k.index(offset_of(unravel(run, terms[:-1]), term_strides[:-1])))

        def multiply(left: Vector, right: Vector, rows: Index, run_length: Vector, reuses: Vector) -> None:
            arguments = Arguments(
                c=c.address,
                c_stride=c_stride,
                row_addresses=addresses.address,
                run_offsets=offsets.address,
                b=self.b.at(k, [*batch, left]).address,
                rows=rows,
                columns=right - left,
                runs=runs,
                run_length=run_length,
                a_step=term_strides[-1],
                b_step=b_step,
                b_column_stride=k.read(self.b.strides[-1]),
                panel=(c + (height * c_stride + keeps * (left - first) * runs * terms[-1])).address,
                panel_rows=runs * terms[-1],
                keeps=keeps,
                reuses=reuses,
                hints=hints.address,
                hint_count=len(self.hinted),
            )
            k.call(k.read(self.multiply), *arguments)

        reuses, matrix = (k.previous >= k.task - row_block).to(dtypes.int64) * keeps, dict(enumerate(batch))
        run_length = terms[-1]
        if self.limit is not None:
            with k.when(keeps > reuses), k.loop(first, stop, chunk) as left:  # a later block may reach further
                multiply(left, at_most(left + chunk, stop), 0, run_length, reuses)
            reuses, most = keeps, k.pointer(self.limit[1]).load()
            if self.limit[0] == "columns":
                stop = at_most(stop, most)
            else:
                run_length = at_most(run_length, most)
        with k.loop(first, stop, chunk) as left:
            corner, right = Point(k, self.formula).at({**matrix, len(extents) - 1: left}), at_most(left + chunk, stop)
            with each_position(k, top, bottom, row_extents) as (row, position):
                (addresses + (row - top)).store((a + offset_of([*batch, *position], a_strides)).address)
                for number, place in enumerate(self.hinted):
                    start, _ = corner.at(dict(enumerate(position, batch_axes))).locate(place)
                    hint = hints + number * (bottom - top + 1)
                    hint.store(k.constant(start.dtype.itemsize))
                    (hint + (row - top + 1)).store(start.address)
            multiply(left, right, bottom - top, run_length, reuses)
            outside = Point(k, self.formula).at(matrix)
            with each_position(k, top, bottom, row_extents) as (row, position):
                line = outside.at(dict(enumerate(position, batch_axes)))
                emit_epilogue(line, c + (row - top) * c_stride, left, right)
        k.finish()
        return k
