"""The variance that a sound device adds by computing an operator in another way than its lowering does."""

import numpy as np

from nputwin.compare.error_model.rounding import Arithmetic
from nputwin.formats.dtypes import Array
from nputwin.graph.core import Node, Value
from nputwin.ops.core import CORE

_EXPANDED = 16
"""Roundings' worth of a square that is multiplied out. One-pass sums of squares are that far from two-pass ones."""
_WINOGRAD = 24
"""How much tiles of 4×4 magnify the variance of a sum. Their transforms' entries reach 5 and 8, on both axes."""
_TILE = 7
"""The side of the square of windows that may share a tile with the one at its centre."""


def of(
    node: Node, values: list[Array], gross: list[Array | None], arithmetic: Arithmetic, reader: str | None
) -> tuple[Array | None, Array | None]:
    """The variance, and if the result is a factor, its gross size: what it would be if nothing in it cancelled."""
    is_factor = reader == "multiply"
    if node.op == "subtract" and is_factor:
        return None, abs(values[0]) + abs(values[1])
    if node.op == "multiply" and (count := sum(x is not None for x in gross)):
        # `(x - mean) * a` may be `x * a - mean * a`, and `(x - mean)²` may be `x² - mean²`.
        first, second = (abs(x) if size is None else size for x, size in zip(values, gross, strict=True))
        share = arithmetic.noise.relative if count == 1 else _EXPANDED * arithmetic.of_sums
        return np.square((size := first * second) * share), size if is_factor else None
    if node.op == "add" and "add" in (reader, *(x.producer.op for x in node.inputs if x.producer)):
        # In another order, the terms of a written-out sum are rounded at their own size.
        return arithmetic.noise.variance(values[0]) + arithmetic.noise.variance(values[1]), None
    if node.op == "matmul" and values[0].ndim >= 4 and _reads_small_windows(node.inputs[0]):
        return _winograd(values[0], values[1], arithmetic), None
    return None, None


def _reads_small_windows(x: Value) -> bool:
    while (node := x.producer) is not None and CORE[node.op].kind == "view":
        if node.op == "windows":
            return node.output.shape[3:-1] == (3, 3) and set(node.attributes["strides"]) == {1}
        x = node.inputs[0]
    return False


def _winograd(windows: Array, weights: Array, arithmetic: Arithmetic) -> Array:
    """A tile's errors are spread over all of its outputs, so the largest window nearby counts."""
    from scipy.ndimage import maximum_filter  # slow to import

    weights = weights[tuple(slice(None) if stride else slice(1) for stride in weights.strides[:-2])]
    energy = maximum_filter(np.vecdot(windows, windows), _TILE, mode="nearest", axes=(-2, -1))
    squares = np.square(weights, dtype=np.float64).sum(-2, keepdims=True)
    return np.asarray(energy[..., None] * (squares * (_WINOGRAD * arithmetic.of_sums**2)))
