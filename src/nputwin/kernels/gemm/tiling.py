"""Cutting a matmul into blocks that suit the caches and the threads."""

import math

from nputwin.formats import dtypes
from nputwin.formats.dtypes import DType
from nputwin.graph import dims
from nputwin.graph.bindings import estimate
from nputwin.graph.core import Value
from nputwin.graph.dims import Dim, is_literal
from nputwin.kernels.family import Callee, Launch, Machine, Tiling
from nputwin.kernels.formula import Formula, Place, describe
from nputwin.kernels.gemm import amx
from nputwin.kernels.gemm.axes import matmul_axes
from nputwin.kernels.gemm.micro import DEPTH_BLOCK, TERMS_PER_WORD, Layout, Multiply, RegisterBlock, register_block
from nputwin.kernels.gemm.routine import Gemm, Limited, Sizes
from nputwin.kernels.gemm.scaled import packed_scaled
from nputwin.kernels.gemm.weights import packed_weights
from nputwin.kernels.group import Access, Group
from nputwin.kernels.loops import LANES
from nputwin.ops.scaled import ScaledWeights

NAME = "gemm"

_MOST_ROWS = 144
_LEFT_BYTES = 300_000
"""Of the block of a, which should stay in the second cache."""
_MOST_COLUMNS = 256
_CHUNK = 128
"""Columns that are multiplied before the epilogue runs."""
_GEMV_COLUMNS = 4352
"""The most for a task of one row, which only reads weights, and does so fastest in long streams."""
_TASKS_PER_THREAD = 6
_MOST_HINTS = 3
_MOST_KEPT = 1 << 23
"""Elements of b that a thread keeps packed for its next block of rows."""


def supports(group: Group) -> str | None:
    if group.anchor is None or group.anchor.node.op != "matmul":
        return "it takes only a matmul"
    return None


def even_height(rows: Dim, most: Dim, multiple: int) -> Dim:
    """The rows in a block, so that the last is about as full as the others."""
    return dims.round_up(dims.ceil_div(rows, dims.maximum(dims.ceil_div(rows, most), 1)), multiple)


def tile(group: Group, machine: Machine) -> list[Launch]:
    return [tile_matmul(group, machine)]


def tile_matmul(
    group: Group, machine: Machine, height: "Dim | None" = None, limit: tuple[Limited, Value] | None = None
) -> Launch:
    """Given a `height`, each task takes that many whole rows, in order. The value of a `limit` holds one int64."""
    assert group.anchor is not None
    dtype, b_step = group.anchor.node.output.dtype, group.anchor.operands[1].strides[-2]
    group, batch_axes, a, b, terms, term_strides = matmul_axes(group)
    assert a.buffer is not None and b.buffer is not None
    batch, rows, columns = group.extents[:batch_axes], dims.product(group.extents[batch_axes:-1]), group.extents[-1]
    runs, block, is_dense = (
        dims.product(terms[:-1]),
        register_block(machine.target, dtype, columns),
        term_strides[-1] == 1,
    )
    layout: Layout = "rows" if is_literal(b.strides[-1], 1) else "columns" if is_literal(b_step, 1) else "strided"
    packings: dict[DType, Layout] = {dtypes.int16: "int16x2", machine.target.byte_input: "int8x4"}
    packing = packings.get(a.buffer.dtype, "packed") if is_dense and dtype is dtypes.int32 else "packed"
    is_bytes = packing == "int8x4" and machine.target.has_amx and estimate(runs * terms[-1]) >= amx.TILE_BYTES // 2
    shape, wants_tiles = (
        (*batch, runs, terms[-1], columns),
        is_bytes and min(map(estimate, (rows, columns))) > 16 and height is None,
    )
    tiled = packed_weights(b, b_step, shape, amx.WIDTH, 4, machine, amx.TILE_ROWS) if wants_tiles else None
    block = RegisterBlock(amx.ROWS, amx.WIDTH // block.lanes, block.lanes) if tiled else block
    coding = None
    if isinstance(b.buffer, ScaledWeights) and len(terms) == 1:
        coding, packing = b.buffer.coding, "strided"
        packed: Value | None = packed_scaled(b.buffer, block.width, machine)
    else:
        packed = tiled or packed_weights(b, b_step, shape, block.width, TERMS_PER_WORD[packing], machine)
    if packed:
        each = (0 if is_literal(stride, 0) else dims.product(packed.shape[1:]) for stride in b.strides[:-1])
        b, layout = Access(packed, 0, (*each, packed.shape[2])), packing
    assert b.buffer is not None

    depth, share, is_gemv = runs * terms[-1], columns, dims.is_at_most(rows, 1) if packed else 0
    if height is None:
        row_bytes = dims.minimum(depth * a.buffer.dtype.itemsize, DEPTH_BLOCK * dtype.itemsize)
        height = even_height(rows, dims.minimum(_LEFT_BYTES // dims.maximum(row_bytes, 1), _MOST_ROWS), block.rows)
        wanted = machine.threads * _TASKS_PER_THREAD if machine.threads > 1 else 1
        share = dims.product(batch) * dims.ceil_div(rows, dims.maximum(height, 1)) * columns // wanted
        share = dims.minimum(dims.minimum(share, columns), dims.select(is_gemv, _GEMV_COLUMNS, _MOST_COLUMNS))
        share = dims.round_up(share, dims.select(is_gemv, block.streams * block.width, 1))
    width = dims.round_up(dims.maximum(share, 1), math.lcm(block.width, LANES))
    row_blocks, column_blocks = dims.ceil_div(rows, dims.maximum(height, 1)), dims.ceil_div(columns, width)
    keeps = 0 if packed else dims.is_at_most(2, row_blocks) * dims.is_at_most(width * depth, _MOST_KEPT)
    chunk = dims.select(is_gemv, width, dims.minimum(width, dims.round_up(_CHUNK, math.lcm(block.width, LANES))))

    tiling = Tiling()
    formula = describe(group, tiling, len(group.extents) - 1)
    # Rows that are finished in one piece follow each other in memory, and the processor fetches those by itself.
    hinted = _whole_matrices(formula) if packed and estimate(columns) > _CHUNK else ()
    multiply = Multiply(dtype, a.buffer.dtype, b.buffer.dtype, is_dense, layout, block, coding)
    routine = Gemm(
        formula,
        dtype,
        is_packed=packed is not None,
        hinted=hinted,
        multiply=tiling.word(Callee(amx.MultiplyTiles() if tiled else multiply)),
        a=tiling.strided(a),
        b=tiling.strided(b),
        extents=tiling.words_for(group.extents),
        terms=tiling.words_for(terms),
        term_strides=tiling.words_for(term_strides),
        sizes=tiling.named(Sizes(b_step, height, width, chunk, keeps, row_blocks, column_blocks)),
        limit=limit and (limit[0], tiling.address(limit[1], 0)),
    )
    panels = (
        0
        if packed and not (coding or multiply.widens)
        else dims.maximum(keeps * width * depth, DEPTH_BLOCK * block.width)
    )
    panels = amx.ROWS * (depth + 3 * amx.TILE_BYTES) // 4 + 32 if tiled else panels
    tables_bytes = 8 * dims.round_up(height + runs + len(hinted) * (height + 1), 8)
    scratch_bytes = tables_bytes + (height * (chunk + LANES) + panels) * dtype.itemsize
    cycles = height * width * (depth + formula.cost) // 16
    return Launch(routine, tiling, dims.product(batch) * row_blocks * column_blocks, cycles, scratch_bytes)


def _whole_matrices(formula: Formula) -> tuple[Place, ...]:
    """What the epilogue reads or writes that is as large as the result, and dense along its rows."""
    loads = [step.place for step in formula.instructions if step.op == "load" and step.place and not step.operands]
    places = [*(place for _, place in formula.stores), *loads]
    return tuple(place for place in places if place.strides[-1] == 1 and place.axes() == places[0].axes())[:_MOST_HINTS]
