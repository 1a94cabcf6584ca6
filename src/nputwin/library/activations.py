"""Activations and softmax. Each takes and returns the wide type."""

import math

from nputwin.lang import functions as fn
from nputwin.lang.tensor import Tensor, cast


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
