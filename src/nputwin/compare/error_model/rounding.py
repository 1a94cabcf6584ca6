"""What rounding may do to a value, as a variance for each element."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from nputwin.formats import dtypes
from nputwin.formats.dtypes import Array, DType
from nputwin.formats.precision import Precision

SIGMAS = 8
"""Standard deviations that rounding explains. One rounding has half its bound as its own, so it is allowed 2-4 ulps."""

STEP = 1.9 / SIGMAS
"""The standard deviation, in steps, of a choice that may go either way. It explains one step, and not two."""

_SMALL = 4096
"""Elements of a constant that is searched for the values that need no rounding, such as an exponent of 2."""
_FEWEST_QUANTISED = 64
"""Elements of a tensor that a quantiser is taken to touch: scalars stay floats."""


class Limits(NamedTuple):
    """A float type's spacing at 1, its least normal number and its largest."""

    spacing: float
    normal: float
    largest: float


@cache
def limits_of(dtype: DType) -> Limits:
    if dtype.format is None:
        info = np.finfo(dtype.numpy)
        return Limits(float(info.eps), float(info.smallest_normal), float(info.max))
    values = dtype.format.values[dtype.format.ladder]
    steps = np.diff(values)
    last_evenly_spaced = values[np.argmax(steps > steps[0])]
    return Limits(float(steps[np.searchsorted(values, 1)]), float(last_evenly_spaced / 2), float(values[-1]))


def coarsest(*types: DType | None) -> DType:
    """The one with the fewest digits among the types that models compute in; float32 if there is none."""
    floats = [x for x in types if x is not None and x in dtypes.FLOATS]
    return max(floats, key=lambda x: limits_of(x).spacing, default=dtypes.float32)


def rounded(x: Array, storage: DType, saturate: bool = False) -> Array:
    """As a device stores it, in float32 again."""
    return Precision(storage, saturate).rounded(x)


class Noise(NamedTuple):
    """The standard deviations of one rounding: as a share of the value, and whatever the value."""

    relative: float
    floor: float
    settled: bool = False
    """Whether the value is the rounded one. A fused kernel may still have computed with more digits."""

    def variance(self, x: Array) -> Array:
        variance = np.square(x, dtype=np.float64)
        variance *= self.relative**2
        variance += self.floor**2
        return np.asarray(variance)


class Estimate(NamedTuple):
    """A value computed in float64, and how far from it a sound device may be.

    A float array may be narrower until it is computed with, and a rounding stays `pending` while the value is only
    moved, so that weights are neither copied nor given an array of variances.
    """

    value: Any
    variance: Array | None = None
    pending: Noise | None = None

    @property
    def is_exact(self) -> bool:
        return self.variance is None and self.pending is None

    def total(self) -> Array | None:
        return plus(self.variance, None if self.pending is None else self.pending.variance(self.value))

    def for_choice(self) -> Array | None:
        """The variance that a comparison or a conversion to an integer sees."""
        return self.variance if self.pending is not None and self.pending.settled else self.total()


def plus(*variances: Array | None) -> Array | None:
    given = [x for x in variances if x is not None]
    return np.asarray(sum(given[1:], given[0])) if given else None


def wide(x: Array) -> Array:
    return np.asarray(x, np.float64)


def is_small_and_whole(x: Array, storage: DType) -> bool:
    """Such a tensor is a mask or a count. It must stay exact, since a mask is then multiplied by 1e38."""
    most = 2 / limits_of(storage).spacing
    return all(((np.rint(part) == part) & (abs(part) <= most)).all() for part in (x.flat[:_FEWEST_QUANTISED], x))


class Arithmetic(NamedTuple):
    """How a device is taken to compute. Every step may round to `storage`; sums are kept in float32 at least."""

    storage: DType
    bits: int | None = None
    """Those of the integers to which a quantised model rounds its tensors, each over its own range."""
    underflows: bool = True
    """Whether the loss of digits below the least normal number counts as rounding."""
    overflow: float | None = None
    """What a result beyond float16 becomes, to try that as a cause. Otherwise the range has no end."""
    follows_sums: bool = False
    """Whether a product's partial sums are computed, which is slow, and not taken to be as large as is usual."""

    @property
    def noise(self) -> Noise:
        spacing, normal, _ = limits_of(self.storage)
        # Processors commonly flush subnormals of every type but float16, whose range is too short to do without them.
        floor = normal * spacing / 4 if self.storage is dtypes.float16 else normal / 4
        return Noise(spacing / 4, floor if self.underflows else 0.0)

    @property
    def of_sums(self) -> float:
        """The relative standard deviation of one addition to an accumulator."""
        return limits_of(dtypes.float64 if self.storage is dtypes.float64 else dtypes.float32).spacing / 4

    def noise_of(self, x: Array) -> Noise:
        """That of storing a whole tensor."""
        if self.bits is None or x.size < _FEWEST_QUANTISED:
            return self.noise
        step = 2 * float(np.max(abs(x), where=np.isfinite(x), initial=0)) / 2**self.bits
        return self.noise._replace(floor=max(step / 3, self.noise.floor))

    def given(self, x: Array, dtype: DType, is_weight: bool = False) -> Estimate:
        """An input or a constant, which the device rounds if its storage is narrower."""
        if dtype not in dtypes.FLOATS or (self.bits is None and coarsest(dtype, self.storage) is dtype):
            return Estimate(x)
        noise = self.noise_of(x)
        if self.bits is not None or (is_weight and x.size > _SMALL):
            return Estimate(x, None, noise if self.bits is None or x.size >= _FEWEST_QUANTISED else None)
        changes = rounded(x, self.storage) != x
        return Estimate(x, np.where(changes, noise.variance(x), 0) if changes.any() else None)

    def observed(self, x: Array) -> Estimate:
        """A float tensor of the device's."""
        is_coarse = self.storage.is_narrow or self.bits is not None
        if not is_coarse or is_small_and_whole(x, self.storage):
            return Estimate(x)
        return Estimate(x, None, self.noise_of(x)._replace(settled=True))
