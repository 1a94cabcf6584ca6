"""Formulas that several dialects share. Each takes and returns the wide type."""

import math

from nputwin.ops import functions as fn
from nputwin.ops.tensor import Tensor, cast


def log1p(x: Tensor) -> Tensor:
    """`log(1 + x)`, with the rounding of the sum divided out so that a tiny x keeps its digits."""
    total = 1 + x
    return fn.where(fn.equal(total, 1) | fn.equal(x, math.inf), x, fn.log(total) * (x / (total - 1)))


def sigmoid(x: Tensor) -> Tensor:
    return 1 / (1 + fn.exp(-x))


def silu(x: Tensor, alpha: float = 1.0) -> Tensor:
    """`x * sigmoid(alpha * x)`."""
    return x / (1 + fn.exp(-x if alpha == 1 else x * -alpha))


def gelu(x: Tensor, by_tanh: bool = False) -> Tensor:
    if by_tanh:
        return 0.5 * x * (1 + fn.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * (x * x * x))))
    return 0.5 * x * (1 + fn.erf(x * math.sqrt(0.5)))


def softmax(x: Tensor, axes: fn.Axes) -> Tensor:
    weights = fn.exp(x - fn.reduce_max(x, axes, keepdims=True))
    return weights * (1 / fn.reduce_sum(weights, axes, keepdims=True))  # the sum is at least 1, so this cannot overflow


def log_softmax(x: Tensor, axes: fn.Axes) -> Tensor:
    shifted = x - fn.reduce_max(x, axes, keepdims=True)
    # The maximum's own 1 is kept out of the sum, where it would swamp the tiny terms that make its result.
    is_top = fn.equal(shifted, 0)
    others = fn.reduce_sum(fn.where(is_top, 0, fn.exp(shifted)), axes, keepdims=True)
    return shifted - log1p(others + (fn.reduce_sum(cast(is_top, x.dtype), axes, keepdims=True) - 1))


def reciprocal_rms(x: Tensor, axes: fn.Axes, epsilon: float) -> Tensor:
    return 1 / fn.sqrt(fn.mean(x * x, axes, keepdims=True) + epsilon)


def standardise(x: Tensor, axes: fn.Axes, epsilon: float) -> tuple[Tensor, Tensor, Tensor]:
    """x with zero mean and unit variance along `axes`; then the mean and the reciprocal standard deviation."""
    mean = fn.mean(x, axes, keepdims=True)
    centred = x - mean
    rstd = reciprocal_rms(centred, axes, epsilon)
    return centred * rstd, mean, rstd


def rotate_pairs(x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool) -> Tensor:
    """`x * cos + turned * sin`, where each pair (a, b) of the even last axis is turned to (-b, a).

    A pair is two neighbours if `interleaved`, else one element from each half. cos and sin broadcast to x.
    """
    *leading, width = x.shape
    split, axis = ((width // 2, 2), -1) if interleaved else ((2, width // 2), -2)
    pairs, cos, sin = (part.broadcast_to(x.shape).reshape(*leading, *split) for part in (x, cos, sin))
    partner, first = fn.flip(pairs, axis), fn.equal(fn.arange(2), 0)
    turned = fn.where(first if interleaved else first[:, None], -partner, partner)
    return (pairs * cos + turned * sin).reshape(*x.shape)
