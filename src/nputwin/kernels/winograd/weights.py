"""Transforming a convolution's weights, once for all of a session's plans."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from nputwin.formats import dtypes
from nputwin.formats.dtypes import Array
from nputwin.graph.core import Value
from nputwin.graph.types import TensorType
from nputwin.jit.memory import aligned_empty
from nputwin.kernels.family import Machine, PackedWeights
from nputwin.kernels.winograd.transforms import INTEGER_SCALE, matrices, on_both_axes
from nputwin.passes.folding import as_constant


def _combine(factors: list[float], arrays: Sequence[Array]) -> Array:
    """Elementwise, since the order of a library's sums depends on the processor."""
    (first, total), *rest = ((c, x) for c, x in zip(factors, arrays, strict=True) if c)
    total = total if first == 1 else total * total.dtype.type(first)
    for c, x in rest:
        total = total - x if c == -1 else total + (x if c == 1 else x * x.dtype.type(c))
    return total


def transformed_weights(weights: Value, side: int, block_width: int, panel_width: int, machine: Machine) -> Value:
    """`[3, 3, channels, outputs]` as `[blocks, planes, panels, channels, panel_width]`; integers as pairs in int32."""
    found, (_, _, channels, outputs) = as_constant(weights), map(int, weights.shape)
    assert found is not None
    if (packed := machine.packed.get(key := ("winograd", found.key, side))) is None:
        dtype, depth = (dtypes.float32, channels) if weights.dtype.is_float else (dtypes.int32, channels // 2)
        shape = (-(-outputs // block_width), (side + 2) ** 2, block_width // panel_width, depth, panel_width)
        pack = partial(_transformed, found.elements, side, shape)
        machine.packed[key] = packed = PackedWeights(TensorType(dtype, shape), pack)
    return packed


def _transformed(weights: Array, side: int, shape: tuple[int, ...]) -> Array:
    (_, _, panels, depth, panel_width), is_float = shape, weights.dtype == np.float32
    outputs, block_width = weights.shape[-1], panels * panel_width
    matrix = [[factor * (1 if is_float else INTEGER_SCALE) for factor in row] for row in matrices(side).weights]
    pair, dtype = (1, np.float32) if is_float else (2, np.int16)
    packed = aligned_empty((*shape, pair), dtype)
    for block, start in zip(packed, range(0, outputs, block_width), strict=True):
        padded = np.zeros((block_width, *weights.shape[:-1]), dtype)
        padded[: outputs - start] = np.moveaxis(weights[..., start : start + block_width], -1, 0)
        words = padded.view(np.int32).reshape(panels, panel_width, 3, 3, depth)
        taps = np.ascontiguousarray(words.transpose(2, 3, 0, 4, 1))[..., None].view(dtype)
        with np.errstate(all="ignore"):
            np.stack(on_both_axes(_combine, matrix, taps), out=block)
    return packed.view(np.float32 if is_float else np.int32)[..., 0]
