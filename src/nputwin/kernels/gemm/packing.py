"""The right operand in panels.

A panel is `width` columns, stored row after row with zeros past the matrix's last column. Weights are packed once,
in their own type; any other operand is packed by the kernel, a part of a panel at a time.
"""

import numpy as np

from nputwin.formats.dtypes import Array
from nputwin.jit.casts import cast
from nputwin.jit.function import Function, Index, Strip
from nputwin.jit.memory import Pointer
from nputwin.jit.vector import Vector, transpose

_BLOCK = 8


def aligned_empty(size_bytes: int) -> Array:
    """Bytes that start on a cache line."""
    memory = np.empty(size_bytes + 63, np.uint8)
    return memory[-memory.ctypes.data % 64 :][:size_bytes]


def pack_weights(matrix: Array, width: int) -> Array:
    """`[k, n]` as `[panels, k, width]`."""
    (depth, columns), whole = matrix.shape, matrix.shape[1] // width
    shape = (-(-columns // width), depth, width)
    packed = aligned_empty(int(np.prod(shape)) * matrix.itemsize).view(matrix.dtype).reshape(shape)
    packed[:whole] = matrix[:, : whole * width].reshape(depth, whole, width).transpose(1, 0, 2)
    packed[whole:] = 0
    packed[whole:, :, : columns - whole * width] = matrix[:, whole * width :]
    return packed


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
