"""A task multiplies one block into scratch, and then runs the fused epilogue over it while it is in cache."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from nputwin.formats import dtypes
from nputwin.formats.dtypes import DType
from nputwin.graph import dims
from nputwin.graph.dims import Dim, Shape, is_literal
from nputwin.jit.function import Function
from nputwin.jit.memory import Pointer
from nputwin.jit.target import Target
from nputwin.jit.vector import Vector, at_most
from nputwin.kernels.family import Callee, Kernel, Launch, Machine, Strided, Tiling, Word, offset_of
from nputwin.kernels.formula import Formula, Place, describe
from nputwin.kernels.gemm.micro import DEPTH_BLOCK, TERMS_PER_WORD, Arguments, Layout, Multiply, register_block
from nputwin.kernels.gemm.weights import packed_weights
from nputwin.kernels.group import Access, Group, merge_axes, pick_axes
from nputwin.kernels.loops import LANES, each_position, unravel
from nputwin.kernels.point import Point

NAME = "gemm"

_MOST_ROWS = 144
_LEFT_BYTES = 300_000
"""Of the block of a, which should stay in the second cache."""
_MOST_COLUMNS = 256
_CHUNK = 128
"""Columns that are multiplied before the epilogue runs."""
_LONE_COLUMNS = 4096
"""Added for a task of one row, which only reads weights, and does so fastest in long streams."""
_TASKS_PER_THREAD = 6
_MOST_HINTS = 3
_MOST_KEPT = 1 << 23
"""Elements of b that a thread keeps packed for its next block of rows."""


def supports(group: Group) -> str | None:
    if group.anchor is None or group.anchor.node.op != "matmul":
        return "it takes only a matrix product"
    return None


class _Product(NamedTuple):
    """The group's axes are (batch..., row..., column). b is the same along every row axis."""

    group: Group
    batch_axes: int
    a: Access
    b: Access
    terms: Shape
    term_strides: Shape
    """The axes of a along the sum. The last is a run."""


def _arrange(group: Group) -> _Product:
    assert group.anchor is not None
    (a, b), last = group.anchor.operands, len(group.extents) - 1
    shape = group.anchor.node.inputs[0].shape
    summed, terms = merge_axes(shape, [a], range(last, len(shape)))
    term_strides = pick_axes(a, summed).strides if summed else (1,)
    b = b._replace(strides=(*b.strides[:-2], 0, b.strides[-1]))
    axes, extents = merge_axes(group.extents, [a, b, *group.accesses()], range(last))
    moving = [number for number, stride in enumerate(pick_axes(b, axes).strides, 1) if not is_literal(stride, 0)]
    batch_axes = max(moving, default=0)
    if batch_axes == len(axes):
        axes, extents = [*axes, None], [*extents, 1]
    group = group.with_axes([*axes, last], [*extents, group.extents[last]], 0)
    b = pick_axes(b, [*axes[:batch_axes], last])
    return _Product(group, batch_axes, pick_axes(a, axes), b, tuple(terms or [1]), term_strides)


def rows_of(group: Group) -> Dim:
    """How many rows share one right operand."""
    arranged = _arrange(group)
    return dims.product(arranged.group.extents[arranged.batch_axes : -1])


def even_height(rows: Dim, most: Dim, multiple: int) -> Dim:
    """The rows in a block, so that the last is about as full as the others."""
    return dims.round_up(dims.ceil_div(rows, dims.maximum(dims.ceil_div(rows, most), 1)), multiple)


def tile(group: Group, machine: Machine) -> list[Launch]:
    return [tile_product(group, machine)]


def tile_product(group: Group, machine: Machine, height: "Dim | None" = None) -> Launch:
    """Given a `height`, each task takes that many whole rows, in order."""
    assert group.anchor is not None
    dtype, b_step = group.anchor.node.output.dtype, group.anchor.operands[1].strides[-2]
    group, batch_axes, a, b, terms, term_strides = _arrange(group)
    assert a.buffer is not None and b.buffer is not None
    batch, rows, columns = group.extents[:batch_axes], dims.product(group.extents[batch_axes:-1]), group.extents[-1]
    runs, block, is_dense = dims.product(terms[:-1]), register_block(machine.target, dtype), term_strides[-1] == 1

    layout: Layout = "rows" if is_literal(b.strides[-1], 1) else "columns" if is_literal(b_step, 1) else "strided"
    packings: dict[DType, Layout] = {dtypes.int16: "pairs", machine.target.byte_input: "quads"}
    packing = packings.get(a.buffer.dtype, "packed") if is_dense and dtype is dtypes.int32 else "packed"
    if packed := packed_weights(b, b_step, (runs, terms[-1], columns), block.width, TERMS_PER_WORD[packing], machine):
        b, layout = Access(packed, 0, (*b.strides[:-1], packed.shape[1])), packing
    assert b.buffer is not None

    depth, multiple, share = runs * terms[-1], max(block.width, LANES), columns
    is_lone = 1 // dims.maximum(rows, 1) if packed else 0
    if height is None:
        row_bytes = dims.minimum(depth * a.buffer.dtype.itemsize, DEPTH_BLOCK * dtype.itemsize)
        height = even_height(rows, dims.minimum(_LEFT_BYTES // dims.maximum(row_bytes, 1), _MOST_ROWS), block.rows)
        wanted = machine.threads * _TASKS_PER_THREAD if machine.threads > 1 else 1
        share = dims.product(batch) * dims.ceil_div(rows, dims.maximum(height, 1)) * columns // wanted
        share = dims.minimum(dims.minimum(share, columns), _MOST_COLUMNS + is_lone * _LONE_COLUMNS)
        share = dims.round_up(share, dims.maximum(is_lone * block.streams * block.width, 1))
    row_blocks, width = dims.ceil_div(rows, dims.maximum(height, 1)), dims.round_up(dims.maximum(share, 1), multiple)
    counts = (row_blocks, dims.ceil_div(columns, width))
    keeps = (
        0
        if packed
        else dims.minimum(
            dims.minimum(dims.maximum(row_blocks - 1, 0), _MOST_KEPT // dims.maximum(width * depth, 1)), 1
        )
    )

    tiling = Tiling()
    formula = describe(group, tiling, len(group.extents) - 1)
    multiply = tiling.word(Callee(Multiply(dtype, a.buffer.dtype, b.buffer.dtype, is_dense, layout)))
    left, right, chunk = tiling.strided(a), tiling.strided(b), dims.minimum(width, _CHUNK + is_lone * width)
    words = map(tiling.words_for, (group.extents, terms, term_strides, (b_step, height, width, chunk, keeps, *counts)))
    hinted = _whole_matrices(formula) if packed else ()
    routine = Gemm(formula, dtype, packed is not None, hinted, multiply, left, right, *words)
    panels = 0 if packed else dims.maximum(keeps * width * depth, DEPTH_BLOCK * block.width)
    scratch = (height * (chunk + LANES) + panels) * dtype.itemsize + 8 * dims.round_up(
        height + runs + len(hinted) * (height + 1), 8
    )
    cycles = height * width * (depth + formula.cost) // 16
    return Launch(routine, tiling, dims.product((*batch, *counts)), cycles, scratch)


def _whole_matrices(formula: Formula) -> tuple[Place, ...]:
    """What the epilogue reads or writes that is as large as the result, and dense along its rows."""
    loads = [step.place for step in formula.instructions if step.op == "load" and step.place and not step.operands]
    places = [*(place for _, place in formula.stores), *loads]
    return tuple(place for place in places if place.strides[-1] == 1 and place.axes() == places[0].axes())[:_MOST_HINTS]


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
    sizes: tuple[Word, ...]

    def emit(self, target: Target) -> Function:
        k, batch_axes = Kernel(target), len(self.b.strides) - 1
        words = (self.extents, self.terms, self.term_strides, self.sizes)
        extents, terms, term_strides, sizes = (list(map(k.read, some)) for some in words)
        (b_step, height, width, chunk, keeps, *counts), row_extents = sizes, extents[batch_axes:-1]
        if self.is_packed:
            *batch, row_block, column_block = unravel(k.task, [*extents[:batch_axes], *counts])
        else:  # tasks that share panels follow each other
            *batch, column_block, row_block = unravel(k.task, [*extents[:batch_axes], *reversed(counts)])
        top, first = row_block * height, column_block * width
        bottom, stop = at_most(top + height, math.prod(row_extents)), at_most(first + width, extents[-1])

        addresses, runs, c_stride = k.scratch(dtypes.int64), k.index(math.prod(terms[:-1])), chunk + LANES
        offsets, a, a_strides = addresses + height, k.pointer(self.a.address), list(map(k.read, self.a.strides))
        hints, tables = offsets + runs, height + runs + len(self.hinted) * (height + 1)
        c = k.scratch(self.dtype, 8 * ((tables + 7) & -8))  # its stride keeps rows in different cache sets
        with k.loop(0, runs) as run:
            (offsets + run).store(k.index(offset_of(unravel(run, terms[:-1]), term_strides[:-1])))

        reuses, matrix = (k.previous >= k.task - row_block).to(dtypes.int64) * keeps, dict(enumerate(batch))
        with k.loop(first, stop, chunk) as left:
            corner = Point(k, self.formula).at({**matrix, len(extents) - 1: left})
            with each_position(k, top, bottom, row_extents) as (row, position):
                (addresses + (row - top)).store((a + offset_of([*batch, *position], a_strides)).address)
                for number, place in enumerate(self.hinted):
                    start, _ = corner.at(dict(enumerate(position, batch_axes))).locate(place)
                    hint = hints + number * (bottom - top + 1)
                    hint.store(k.constant(start.dtype.itemsize))
                    (hint + (row - top + 1)).store(start.address)
            right, kept = at_most(left + chunk, stop), keeps * (left - first) * runs * terms[-1]
            arguments = Arguments(
                c.address, c_stride, addresses.address, offsets.address, term_strides[-1],
                self.b.at(k, [*batch, left]).address, b_step, k.read(self.b.strides[-1]),
                bottom - top, right - left, runs, terms[-1], (c + (height * c_stride + kept)).address, keeps, reuses,
                hints.address, k.constant(len(self.hinted)),
            )  # fmt: skip
            k.call(k.read(self.multiply), *arguments)
            outside = Point(k, self.formula).at(matrix)
            with each_position(k, top, bottom, row_extents) as (row, position):
                emit_epilogue(
                    outside.at(dict(enumerate(position, batch_axes))), c + (row - top) * c_stride, left, right
                )
        k.finish()
        return k
