"""Cutting a matmul into blocks that suit the caches and the threads."""

import itertools
import math

from nputwin.formats import dtypes
from nputwin.formats.dtypes import DType
from nputwin.graph import dims
from nputwin.graph.bindings import estimate
from nputwin.graph.core import Value
from nputwin.graph.dims import Dim, is_literal
from nputwin.kernels.family import Callee, Launch, Machine, RowTable, Tiling
from nputwin.kernels.formula import describe
from nputwin.kernels.gemm import amx
from nputwin.kernels.gemm.axes import matmul_axes
from nputwin.kernels.gemm.micro import DEPTH_BLOCK, TERMS_PER_WORD, Layout, Multiply, RegisterBlock, register_block
from nputwin.kernels.gemm.packing import Pack
from nputwin.kernels.gemm.routine import MOST_HINTS, RUN_OFFSETS, Epilogue, Gemm, Header, Hint, Limited
from nputwin.kernels.gemm.scaled import packed_scaled
from nputwin.kernels.gemm.weights import packed_weights
from nputwin.kernels.group import Access, Group
from nputwin.kernels.loops import LANES
from nputwin.kernels.row_tables import SPARE, FillTables, RowTables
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
        coding, packing = b.buffer.coding, "scaled"
        packed: Value | None = packed_scaled(b.buffer, block.width, machine)
    else:
        packed = tiled or packed_weights(b, b_step, shape, block.width, TERMS_PER_WORD[packing], machine)
    pack: Callee | int = 0
    if packed:
        each = (0 if is_literal(stride, 0) else dims.product(packed.shape[1:]) for stride in b.strides[:-1])
        b = Access(packed, 0, (*each, packed.shape[2]))
        multiply = Multiply(dtype, a.buffer.dtype, packed.dtype, is_dense, packing, block, coding)
    else:
        assert b.buffer is not None
        is_by_rows, is_by_columns = is_literal(b.strides[-1], 1), is_literal(b_step, 1)
        pack = Callee(
            Pack(dtype, b.buffer.dtype, "rows" if is_by_rows else "columns" if is_by_columns else None, block.width)
        )
        multiply = Multiply(dtype, a.buffer.dtype, dtype, is_dense, "packed", block)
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

    tiling, a_itemsize = Tiling.with_header(Header), a.buffer.dtype.itemsize
    tables = RowTables(group.extents[:-1], [tuple([stride * a_itemsize for stride in a.strides])], reserved=1)
    formula = describe(group, tiling, len(group.extents) - 1, tables)
    # Rows that are finished in one piece follow each other in memory, and the processor fetches those by itself.
    hints, first_hint = _hints(group, tables) if packed and estimate(columns) > _CHUNK else [], len(tiling.words)
    tiling.words += itertools.chain(*hints)
    tables_offset = 8 * (RUN_OFFSETS + dims.round_up(runs + SPARE, 8))
    header = Header(
        multiply=Callee(amx.MultiplyTiles() if tiled else multiply),
        pack=pack,
        epilogue=Callee(Epilogue(formula, dtype)),
        fill_tables=Callee(FillTables()),
        a=a.buffer,
        a_offset=a.offset * a_itemsize,
        b=b.buffer,
        b_offset=b.offset * b.buffer.dtype.itemsize,
        limit=limit[1] if limit else 0,
        cuts_columns=int(limit is not None and limit[0] == "columns"),
        cuts_terms=int(limit is not None and limit[0] == "terms"),
        rows_description=tables.describe(tiling),
        batch_description=RowTables(batch, [b.strides[:-1]]).describe(tiling) if batch else 0,
        runs_description=RowTables(terms[:-1], [term_strides[:-1]]).describe(tiling) if terms[:-1] else 0,
        hints=first_hint,
        hint_count=len(hints),
        rows=rows,
        columns=columns,
        runs=runs,
        run_length=terms[-1],
        a_step=term_strides[-1],
        b_step=b_step,
        b_column_stride=b.strides[-1],
        b_itemsize=b.buffer.dtype.itemsize,
        itemsize=dtype.itemsize,
        height=height,
        width=width,
        chunk=chunk,
        keeps=keeps,
        row_blocks=row_blocks,
        column_blocks=column_blocks,
        tables_offset=tables_offset,
        sums_offset=tables_offset + tables.size_bytes,
    )
    tiling.fill_header(header)
    needs_panels = not packed or coding or multiply.widens
    panels = dims.maximum(keeps * width * depth, DEPTH_BLOCK * block.width) if needs_panels else 0
    panels = amx.ROWS * (depth + 3 * amx.TILE_BYTES) // 4 + 32 if tiled else panels
    scratch_bytes = header.sums_offset + (height * (chunk + LANES) + panels) * dtype.itemsize
    cycles = height * width * (depth + formula.cost) // 16
    return Launch(Gemm(), tiling, dims.product(batch) * row_blocks * column_blocks, cycles, scratch_bytes)


def _hints(group: Group, tables: RowTables) -> list[Hint]:
    """What the epilogue reads or writes that is as large as the result, and dense along its rows."""
    loads = [term.access for term in group.terms if term.op == "load" and term.access and not term.operands]
    accesses, hints = [*(access for _, access in group.stores), *loads], []
    moving = [[not is_literal(stride, 0) for stride in access.strides] for access in accesses]
    for (buffer, offset, strides), axes in zip(accesses, moving, strict=True):
        table = tables.table_for(strides)
        if buffer and axes == moving[0] and is_literal(strides[-1], 1) and isinstance(table, RowTable):
            hints.append(Hint(buffer, offset * buffer.dtype.itemsize, buffer.dtype.itemsize, table.number))
    return hints[:MOST_HINTS]
