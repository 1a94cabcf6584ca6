"""The right operand in panels.

A panel is `width` columns, stored row after row with zeros past the matrix's last column. Weights are packed once,
in their own type; any other operand is packed by the kernel, a part of a panel at a time.
"""

from dataclasses import dataclass
from typing import Literal

from nputwin.formats.dtypes import Array, DType
from nputwin.jit.casts import cast
from nputwin.jit.function import Function, Index, Strip
from nputwin.jit.memory import Pointer, aligned_empty
from nputwin.jit.target import Target
from nputwin.jit.vector import transpose

_BLOCK = 8


def pack_weights(matrices: Array, width: int) -> Array:
    """`[matrices, k, n]` as `[matrices, panels, k, width]`."""
    (count, depth, columns), whole = matrices.shape, matrices.shape[2] // width
    panels = aligned_empty((count, -(-columns // width), depth, width), matrices.dtype)
    source, packed = (x.view(f"i{x.itemsize}") for x in (matrices, panels))  # NumPy is slow to copy narrow floats
    packed[:, :whole] = source[..., : whole * width].reshape(count, depth, whole, width).swapaxes(1, 2)
    packed[:, whole:] = 0
    packed[:, whole:, :, : columns - whole * width] = source[:, None, :, whole * width :]
    return panels


def unpack_weights(panels: Array, columns: int, order: str) -> Array:
    """The matrix's elements, row after row for the order "C", and column after column for "F"."""
    bits, (count, depth, width) = panels[0].view(f"i{panels.itemsize}"), panels.shape[1:]
    if order == "F":
        return bits.transpose(0, 2, 1).reshape(count * width, depth)[:columns].ravel().view(panels.dtype)
    return bits.transpose(1, 0, 2).reshape(depth, count * width)[:, :columns].ravel().view(panels.dtype)


@dataclass(frozen=True)
class Pack:
    """`pack(panel, b, row_stride, column_stride, row, column, depth, columns)` fills `depth` rows of a panel.

    They come from b's elements at that row and column, widened. `columns` of them exist, if that is fewer than `width`.
    """

    dtype: DType
    b_dtype: DType
    contiguous: Literal["rows", "columns"] | None
    width: int

    def emit(self, target: Target) -> Function:
        f, width = Function(target, 8), self.width
        top, left, depth, columns = f.arguments[4:]
        row_stride: Index = 1 if self.contiguous == "columns" else f.arguments[2]
        column_stride: Index = 1 if self.contiguous == "rows" else f.arguments[3]
        panel = Pointer.at(f, f.arguments[0], self.dtype)
        b = Pointer.at(f, f.arguments[1], self.b_dtype) + (top * row_stride + left * column_stride)
        for is_whole in f.branches(columns >= width):
            done: Index = 0
            if is_whole and self.contiguous == "columns" and width % _BLOCK == 0:  # as keys are
                done = depth & -_BLOCK
                with f.loop(0, width, _BLOCK) as column, f.loop(0, done, _BLOCK) as row:
                    parts = [(b + (column + line) * column_stride + row).load(_BLOCK) for line in range(_BLOCK)]
                    for line, part in enumerate(transpose([cast(part, self.dtype, target) for part in parts])):
                        (panel + (row + line) * width + column).store(part)
            strip = Strip(f.constant(0), width, None if is_whole else columns)
            with f.loop(done, depth) as row:
                elements = (b + row * row_stride).load_strip(strip, column_stride)
                (panel + row * width).store(cast(elements, self.dtype, target))
        f.finish()
        return f
