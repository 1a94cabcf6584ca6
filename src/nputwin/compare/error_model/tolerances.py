"""Holding a device's tensor to what rounding explains."""

import math
from typing import NamedTuple

import numpy as np

from nputwin.compare.error_model.rounding import SIGMAS, Arithmetic, Estimate, Noise
from nputwin.compare.metrics import BLOCK, errors_of, index_of, memory_order
from nputwin.compare.results import DECADES, Element
from nputwin.compare.sources.observations import numbers_of, without_masks
from nputwin.formats import dtypes
from nputwin.formats.dtypes import Array, DType

LOSS = 1 / 32
"""The relative error, over a whole tensor, from which a node has lost its result to its type."""


_SPAN_PER_SHARE, _MOST_SHARES = 8, 16
"""Along a span errors stop being independent, since one rounded weight serves every pixel or token. So the variance is
counted once more for each so many nodes, up to so many times."""


class Judgement(NamedTuple):
    observed: Array
    expected: Array
    variance: Array | None
    noise: Noise | None
    """That of the last rounding, which `variance` lacks."""
    excess: float
    """The largest error, in tolerances."""
    is_loose: bool
    """Whether the tolerances are as large as the values, in their norms, so that most faults would pass."""

    def tolerance(self) -> Array:
        with np.errstate(all="ignore"):
            return SIGMAS * np.sqrt(_variance(self.expected, self.variance, self.noise))

    def _excesses(self) -> Array:
        with np.errstate(all="ignore"):
            return np.sqrt(_squared_excesses(self.observed, self.expected, self.variance, self.noise)) / SIGMAS

    @property
    def wrong(self) -> Array | None:
        return np.asarray(self._excesses() > 1) if self.excess > 1 else None

    def worst(self, wrong: Array) -> Element:
        at = int(np.where(wrong, self._excesses(), -1).argmax())
        numbers = (float(x.flat[at]) for x in (self.expected, self.observed, self.tolerance()))
        return Element(index_of(at, wrong.shape), *numbers)

    def histogram(self) -> list[int]:
        bins = np.searchsorted([10.0**decade for decade in DECADES[:-1]], self._excesses().reshape(-1))
        return np.bincount(bins, minlength=len(DECADES)).tolist()


def _variance(expected: Array, variance: Array | None, noise: Noise | None) -> Array:
    total = np.zeros(expected.shape) if noise is None else noise.variance(expected)
    if variance is not None:
        total += variance
    return total


def _squared_excesses(observed: Array, expected: Array, variance: Array | None, noise: Noise | None) -> Array:
    """In standard deviations. Where NaN is expected, devices differ in what they give, and anything passes."""
    errors = errors_of(observed, expected)
    excesses = np.where(np.isinf(errors), np.inf, np.square(errors) / _variance(expected, variance, noise))
    return np.where(np.isnan(expected) | np.isnan(excesses), 0, excesses)


def judge(observed: Array, ours: Estimate, dtype: DType, arithmetic: Arithmetic, span: int = 1) -> Judgement:
    """`observed` holds numbers in float64, `dtype` is the model's, and `span` counts the nodes behind `ours`."""
    expected, variance, noise = numbers_of(ours.value, dtype), ours.variance, None
    if dtype in dtypes.FLOATS:
        if variance is not None and span > 1:
            variance = variance * min(1 + span / _SPAN_PER_SHARE, _MOST_SHARES)
        expected = without_masks(expected, observed, arithmetic.storage)
        noise = max(filter(None, (arithmetic.noise_of(expected), ours.pending)))
    flat = [
        None if x is None else x.transpose(memory_order(observed)).reshape(-1) for x in (observed, expected, variance)
    ]
    most, allowed, signal = 0.0, 0.0, 0.0
    with np.errstate(all="ignore"):
        for start in range(0, observed.size, BLOCK):
            theirs, exact, carried = (None if x is None else x[start : start + BLOCK] for x in flat)
            assert theirs is not None and exact is not None
            total, excesses = _variance(exact, carried, noise), theirs - exact
            excesses *= excesses
            excesses /= total
            if not math.isfinite(largest := float(excesses.max())):
                largest = float(_squared_excesses(theirs, exact, carried, noise).max())
                total, exact = total[np.isfinite(exact)], exact[np.isfinite(exact)]
            most, allowed, signal = max(most, largest), allowed + float(total.sum()), signal + float(exact @ exact)
    is_loose = not SIGMAS**2 * allowed <= signal and signal > 0
    return Judgement(observed, expected, variance, noise, math.sqrt(most) / SIGMAS, is_loose)
