"""The statistics of normalisations. Each function takes and returns the wide type."""

from nputwin.lang import functions as fn
from nputwin.lang.tensor import Tensor


def reciprocal_rms(x: Tensor, axes: fn.Axes, epsilon: float) -> Tensor:
    return 1 / fn.sqrt(fn.mean(x * x, axes, keepdims=True) + epsilon)


def standardise(x: Tensor, axes: fn.Axes, epsilon: float) -> tuple[Tensor, Tensor, Tensor]:
    """x with zero mean and unit variance along `axes`; then the mean and the reciprocal standard deviation."""
    mean = fn.mean(x, axes, keepdims=True)
    centred = x - mean
    rstd = reciprocal_rms(centred, axes, epsilon)
    return centred * rstd, mean, rstd
