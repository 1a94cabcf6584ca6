"""The statistics of normalisations. Each function takes and returns the wide type."""

from nputwin.graph.dims import Dim, product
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


def standardise_groups(image: Tensor, groups: Dim, epsilon: float) -> Tensor:
    """Each group of a channels-last image's channels. Summing each channel first keeps whole vectors busy."""
    batch, *places, channels = image.shape

    def means(x: Tensor) -> Tensor:
        sums = fn.reduce_sum(x, range(1, x.rank - 1)).reshape(batch, groups, channels // groups)
        mean = fn.reduce_sum(sums, -1, keepdims=True) / (product(places) * (channels // groups))
        return mean.broadcast_to(sums.shape).reshape(batch, *[1] * len(places), channels)

    centred = image - means(image)
    return centred * (1 / fn.sqrt(means(centred * centred) + epsilon))
