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
from nputwin.kernels.formula import Formula, describe
from nputwin.kernels.gemm.micro import DEPTH_BLOCK, Arguments, Layout, Multiply, register_block
from nputwin.kernels.gemm.weights import packed_weights
from nputwin.kernels.group import Access, Group, merge_axes, pick_axes
from nputwin.kernels.loops import LANES, each_position, unravel
from nputwin.kernels.point import Point

NAME = "gemm"

_MOST_ROWS = 144
_LEFT_BYTES = 300_000
"""Of the block of a, which should stay in the second cache."""
_MOST_COLUMNS = 256
_TASKS_PER_THREAD = 6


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


class Cut(NamedTuple):
    """How a product is cut into tasks, which count through batches, then blocks of rows, then blocks of columns."""

    batches: Dim
    rows: Dim
    height: Dim
    row_blocks: Dim
    column_blocks: Dim


def rows_of(group: Group) -> Dim:
    """How many rows share one right operand."""
    arranged = _arrange(group)
    return dims.product(arranged.group.extents[arranged.batch_axes : -1])


def tile(group: Group, machine: Machine) -> list[Launch]:
    return [tile_product(group, machine)[0]]


def tile_product(group: Group, machine: Machine) -> tuple[Launch, Cut]:
    assert group.anchor is not None
    dtype, b_step = group.anchor.node.output.dtype, group.anchor.operands[1].strides[-2]
    group, batch_axes, a, b, terms, term_strides = _arrange(group)
    assert a.buffer is not None and b.buffer is not None
    batch, rows, columns = group.extents[:batch_axes], dims.product(group.extents[batch_axes:-1]), group.extents[-1]
    runs, block, is_dense = dims.product(terms[:-1]), register_block(machine.target, dtype), term_strides[-1] == 1

    layout: Layout = "rows" if is_literal(b.strides[-1], 1) else "columns" if is_literal(b_step, 1) else "strided"
    in_pairs = is_dense and (a.buffer.dtype, dtype) == (dtypes.int16, dtypes.int32)
    if packed := packed_weights(b, b_step, (runs, terms[-1], columns), block.width, in_pairs, machine):
        b, layout = Access(packed, 0, (*b.strides[:-1], packed.shape[1])), "pairs" if in_pairs else "packed"
    assert b.buffer is not None

    row_bytes = dims.minimum(runs * terms[-1] * a.buffer.dtype.itemsize, DEPTH_BLOCK * dtype.itemsize)
    row_blocks = dims.ceil_div(rows, dims.minimum(_LEFT_BYTES // dims.maximum(row_bytes, 1), _MOST_ROWS))
    height = dims.round_up(dims.ceil_div(rows, dims.maximum(row_blocks, 1)), block.rows)
    row_blocks, is_one_row = dims.ceil_div(rows, dims.maximum(height, 1)), 1 // dims.maximum(rows, 1)
    multiple = dims.maximum(max(block.width, LANES), is_one_row * block.streams * block.width)
    wanted = machine.threads * _TASKS_PER_THREAD if machine.threads > 1 else 1
    share = dims.minimum(dims.minimum(dims.product(batch) * row_blocks * columns // wanted, columns), _MOST_COLUMNS)
    width = dims.ceil_div(dims.maximum(share, 1), multiple) * multiple
    counts = (row_blocks, dims.ceil_div(columns, width))

    tiling = Tiling()
    formula = describe(group, tiling, len(group.extents) - 1)
    multiply = tiling.word(Callee(Multiply(dtype, a.buffer.dtype, b.buffer.dtype, is_dense, layout)))
    left, right = tiling.strided(a), tiling.strided(b)
    words = map(tiling.words_for, (group.extents, terms, term_strides, (b_step, height, width, *counts)))
    routine = Gemm(formula, dtype, multiply, left, right, *words)
    scratch = (height * (width + LANES) + DEPTH_BLOCK * block.width) * dtype.itemsize + 8 * (height + runs)
    cycles = height * width * (runs * terms[-1] + formula.cost) // 16
    launch = Launch(routine, tiling, dims.product((*batch, *counts)), cycles, scratch)
    return launch, Cut(dims.product(batch), rows, height, *counts)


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
        (b_step, height, width, *counts), row_extents = sizes, extents[batch_axes:-1]
        *batch, row_block, column_block = unravel(k.task, [*extents[:batch_axes], *counts])
        top, left = row_block * height, column_block * width
        bottom, right = at_most(top + height, math.prod(row_extents)), at_most(left + width, extents[-1])

        c, c_stride = k.scratch(self.dtype), width + LANES  # the extra keeps rows out of each other's cache sets
        panel, runs = c + height * c_stride, k.index(math.prod(terms[:-1]))
        addresses = Pointer.at(
            k, (panel + DEPTH_BLOCK * register_block(target, self.dtype).width).address, dtypes.int64
        )
        offsets, a, a_strides = addresses + height, k.pointer(self.a.address), list(map(k.read, self.a.strides))
        with each_position(k, top, bottom, row_extents) as (row, position):
            (addresses + (row - top)).store((a + offset_of([*batch, *position], a_strides)).address)
        with k.loop(0, runs) as run:
            (offsets + run).store(k.index(offset_of(unravel(run, terms[:-1]), term_strides[:-1])))
        b, b_stride = self.b.at(k, [*batch, left]), k.read(self.b.strides[-1])
        arguments = Arguments(
            c.address, c_stride, addresses.address, offsets.address, term_strides[-1], b.address, b_step, b_stride,
            bottom - top, right - left, runs, terms[-1], panel.address,
        )  # fmt: skip
        k.call(k.read(self.multiply), *arguments)

        matrix = Point(k, self.formula).at(dict(enumerate(batch)))
        with each_position(k, top, bottom, row_extents) as (row, position):
            emit_epilogue(matrix.at(dict(enumerate(position, batch_axes))), c + (row - top) * c_stride, left, right)
        k.finish()
        return k
