"""Transforming a convolution's weights, once for all of a session's plans."""

from collections.abc import Sequence

import numpy as np

from nputwin.formats.dtypes import Array
from nputwin.jit.memory import aligned_empty
from nputwin.kernels.winograd.transforms import INTEGER_SCALE, matrices, on_both_axes


def _combine(factors: list[float], arrays: Sequence[Array]) -> Array:
    """Elementwise, since the order of a library's sums depends on the processor."""
    (first, total), *rest = ((c, x) for c, x in zip(factors, arrays, strict=True) if c)
    total = total if first == 1 else total * total.dtype.type(first)
    for c, x in rest:
        total = total - x if c == -1 else total + (x if c == 1 else x * x.dtype.type(c))
    return total


def transformed(weights: Array, side: int, block_width: int, panel_width: int) -> Array:
    """`[9 * channels, outputs]` as `[blocks, planes, panels, channels, panel_width]`; integers as pairs in int32."""
    is_float, outputs = weights.dtype == np.float32, weights.shape[1]
    matrix = [[factor * (1 if is_float else INTEGER_SCALE) for factor in row] for row in matrices(side).weights]
    pair, dtype = (1, np.float32) if is_float else (2, np.int16)
    depth, panels = len(weights) // 9 // pair, block_width // panel_width
    shape = (-(-outputs // block_width), (side + 2) ** 2, panels, depth, panel_width, pair)
    packed = aligned_empty(shape, dtype)
    for block, start in zip(packed, range(0, outputs, block_width), strict=True):
        padded = np.zeros((block_width, len(weights)), dtype)
        padded[: outputs - start] = weights.T[start : start + block_width]
        words = padded.view(np.int32).reshape(panels, panel_width, 3, 3, depth)
        taps = np.ascontiguousarray(words.transpose(2, 3, 0, 4, 1))[..., None].view(dtype)
        with np.errstate(all="ignore"):
            np.stack(on_both_axes(_combine, matrix, taps), out=block)
    return packed.view(np.float32 if is_float else np.int32)[..., 0]
