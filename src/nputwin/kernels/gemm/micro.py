"""The product of one block, which every `gemm` kernel of the same types calls.

`multiply(c, c_stride, a, a_row_stride, a_step, b, b_step, b_column_stride, rows, columns, depth, panel)` sets
c[i, j] to the sum of a[i, k] * b[k, j]. Each element starts from zero and takes its terms in the order of k, by fused
multiply-add, so neither the register block nor any other blocking changes a bit. c is never read before it is
written, and its rows have room for whole panels. `panel` is scratch for a b that is not packed.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from nputwin.formats.dtypes import DType
from nputwin.jit.casts import cast
from nputwin.jit.function import Function, Index, Variable
from nputwin.jit.memory import Pointer
from nputwin.jit.target import Target
from nputwin.jit.vector import Vector, at_least, at_most, fma, select
from nputwin.kernels.gemm.packing import emit_packing

DEPTH_BLOCK = 512
"""Rows of a panel that are used at a time, so that they and the block of a stay in cache."""
_UNROLL = 4


class RegisterBlock(NamedTuple):
    rows: int
    vectors: int
    lanes: int

    @property
    def width(self) -> int:
        return self.vectors * self.lanes


def register_block(target: Target, dtype: DType) -> RegisterBlock:
    """As many sums as fit beside a row of the panel and a broadcast element of a."""
    lanes = target.vector_bytes // max(4, dtype.itemsize)
    return RegisterBlock(6, 4, lanes) if target.registers == 32 else RegisterBlock(6, 2, lanes)


@dataclass(frozen=True)
class Multiply:
    dtype: DType
    b_dtype: DType
    a_is_dense: bool
    b_layout: Literal["packed", "rows", "columns", "strided"]
    """Packed weights, or what is contiguous in b."""

    def emit(self, target: Target) -> Function:
        f, block = Function(target, 12), register_block(target, self.dtype)
        c_address, c_stride, a_address, a_row_stride, a_step, b_address, b_step, b_column_stride = f.arguments[:8]
        rows, columns, depth, panel_address = f.arguments[8:]
        c, a = Pointer.at(f, c_address, self.dtype), Pointer.at(f, a_address, self.dtype)
        b, scratch = Pointer.at(f, b_address, self.b_dtype), Pointer.at(f, panel_address, self.dtype)
        a_strides = (a_row_stride, 1 if self.a_is_dense else a_step)
        b_strides = (1 if self.b_layout == "columns" else b_step, 1 if self.b_layout == "rows" else b_column_stride)
        is_packed, spare = self.b_layout == "packed", rows % block.rows
        # A few rows reuse nothing, and then reading each packed panel to its end is one long stream.
        step = select(rows <= block.rows, at_least(depth, 1), DEPTH_BLOCK) if is_packed else f.constant(DEPTH_BLOCK)
        prefetch_step = _UNROLL * block.width * self.b_dtype.itemsize // at_least(rows // block.rows, 1) + 1

        with f.loop(0, at_least(depth, 1), step) as start, f.loop(0, columns, block.width) as column:
            length, ahead = at_most(depth - start, step), None
            if is_packed:
                panel = b + column * depth + start * block.width
                following = select(column + block.width < columns, column + block.width, 0) * depth
                following = following + select(following.equals(0), start + step, start) * block.width
                ahead = _Prefetch(f.variable((b + following).address), prefetch_step)
            else:
                panel, corner = scratch, b + start * b_strides[0] + column * b_strides[1]
                emit_packing(f, panel, corner, b_strides, length, columns - column, block.width)
            tile = _Tile(f, block, c + column, c_stride, a + start * a_strides[1], a_strides, panel, length, start > 0)
            with f.loop(0, rows - spare, block.rows) as row:
                tile.emit(row, block.rows, _UNROLL, ahead)
            for height in range(1, block.rows):
                with f.when(spare.equals(height)):
                    tile.emit(rows - spare, height, 1, None)
        f.finish()
        return f


class _Prefetch(NamedTuple):
    """Walks through the next panel while this one is in use, because weights come from main memory."""

    address: Variable
    step_bytes: Vector


class _Tile(NamedTuple):
    f: Function
    block: RegisterBlock
    c: Pointer
    c_stride: Vector
    a: Pointer
    a_strides: tuple[Vector, Index]
    panel: Pointer
    length: Vector
    continues: Vector

    def emit(self, first_row: Vector, height: int, unroll: int, ahead: _Prefetch | None) -> None:
        f, (_, vectors, lanes), dtype = self.f, self.block, self.c.dtype
        lines = [self.a + (first_row + row) * self.a_strides[0] for row in range(height)]
        places = {
            (r, v): self.c + (first_row + r) * self.c_stride + v * lanes for r in range(height) for v in range(vectors)
        }
        sums = {key: f.variable(f.constant(0, dtype, lanes)) for key in places}
        with f.when(self.continues):
            for key, place in places.items():
                sums[key].value = place.load(lanes)

        def add_products(k: Vector, offset: int) -> None:
            row = self.panel + k * self.block.width + offset * self.block.width
            factors = [cast((row + v * lanes).load(lanes), dtype, f.target) for v in range(vectors)]
            for r, line in enumerate(lines):
                element = (line + k * self.a_strides[1] + self.a_strides[1] * offset).load().splat(lanes)
                for v, factor in enumerate(factors):
                    sums[r, v].value = fma(element, factor, sums[r, v].value)

        whole = self.length & -unroll
        with f.loop(0, whole, unroll) as k:
            if ahead is not None:
                Pointer.at(f, ahead.address.value, dtype).prefetch()
                ahead.address.value = ahead.address.value + ahead.step_bytes
            for offset in range(unroll):
                add_products(k, offset)
        if unroll > 1:
            with f.loop(whole, self.length) as k:
                add_products(k, 0)
        for key, place in places.items():
            place.store(sums[key].value)
