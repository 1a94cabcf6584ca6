"""The right operand in panels.

A panel is `width` columns, stored row after row with zeros past the matrix's last column. Weights are packed once,
in their own type; any other operand is packed by the kernel, a part of a panel at a time.
"""

from nputwin.formats.dtypes import Array
from nputwin.jit.casts import cast
from nputwin.jit.function import Function, Index, Strip
from nputwin.jit.memory import Pointer, aligned_empty
from nputwin.jit.vector import Vector, transpose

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


def emit_packing(
    f: Function, panel: Pointer, b: Pointer, strides: tuple[Index, Index], depth: Vector, columns: Vector, width: int
) -> None:
    """Fill `depth` rows of a panel from b, widening it. `columns` of them exist, if that is fewer than `width`."""
    row_stride, column_stride = strides

    def copy_rows(start: Index, strip: Strip) -> None:
        with f.loop(start, depth) as row:
            (panel + row * width).store(
                cast((b + row * row_stride).load_strip(strip, column_stride), panel.dtype, f.target)
            )

    for is_whole in f.branches(columns >= width):
        done: Index = 0
        if is_whole and isinstance(row_stride, int) and width % _BLOCK == 0:  # columns are contiguous, as keys are
            done = depth & -_BLOCK
            with f.loop(0, width, _BLOCK) as column, f.loop(0, done, _BLOCK) as row:
                parts = [(b + (column + line) * column_stride + row).load(_BLOCK) for line in range(_BLOCK)]
                for line, part in enumerate(transpose([cast(part, panel.dtype, f.target) for part in parts])):
                    (panel + (row + line) * width + column).store(part)
        copy_rows(done, Strip(f.constant(0), width, None if is_whole else columns))
