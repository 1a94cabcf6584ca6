"""How far one tensor is from another."""

import math
from typing import NamedTuple

import numpy as np

from nputwin.compare.error_model.rounding import limits_of
from nputwin.formats.dtypes import Array, DType

BLOCK = 10_000
"""Elements that are worked on at a time. They stay in cache, and OpenBLAS wakes no threads for so few."""

_EXPONENT = np.uint64(0x7FF << 52)


class Metrics(NamedTuple):
    """An infinity or a NaN that the other tensor lacks is an infinite error. One that both have is none."""

    cosine: float
    relative_l2: float
    max_absolute: float
    max_relative: float
    """Among the elements that are not expected to be zero."""
    max_ulps: float
    worst_index: tuple[int, ...]
    """Where the largest absolute error is."""


def index_of(position: int, shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(position, shape))) if math.prod(shape) else ()


def memory_order(x: Array) -> list[int]:
    """The axes from the outermost to the innermost. Images are computed channels-last, and transposing them is slow."""
    return sorted(range(x.ndim), key=lambda axis: -abs(x.strides[axis]))


def errors_of(observed: Array, expected: Array) -> Array:
    """The absolute errors, as `Metrics` counts them."""
    with np.errstate(all="ignore"):
        errors = np.where(np.isfinite(observed) & np.isfinite(expected), abs(observed - expected), np.inf)
    return np.where((observed == expected) | (np.isnan(observed) & np.isnan(expected)), 0, errors)


def measure(observed: Array, expected: Array, dtype: DType) -> Metrics:
    """Both are float64. An ulp is the spacing of `dtype` at the expected value, and 1 for integers."""
    order = memory_order(observed)
    shape = observed.transpose(order).shape
    observed, expected = (x.transpose(order).reshape(-1) for x in (observed, expected))
    sums, absolute, relative, ulps, worst = np.zeros(3), 0.0, 0.0, 0.0, 0
    with np.errstate(all="ignore"):
        for start in range(0, observed.size, BLOCK):
            ours, theirs = expected[start : start + BLOCK], observed[start : start + BLOCK]
            errors = theirs - ours
            np.abs(errors, out=errors)
            if not math.isfinite(errors[at := int(errors.argmax())]):
                errors = errors_of(theirs, ours)
                at, is_finite = int(errors.argmax()), np.isfinite(theirs) & np.isfinite(ours)
                ours, theirs = np.where(is_finite, ours, 0), np.where(is_finite, theirs, 0)
            sums += (ours @ ours, theirs @ theirs, errors @ errors)
            if not errors[at]:
                continue
            if errors[at] > absolute:
                absolute, worst = float(errors[at]), start + at
            sizes = np.abs(ours)
            quotients = errors / sizes
            if not math.isfinite(most := float(np.fmax.reduce(quotients))):
                most = float(np.where(sizes == 0, 0, quotients).max())
            relative = max(relative, most)
            if dtype.is_float:
                np.maximum(sizes, limits_of(dtype).normal, out=sizes)
                np.bitwise_and(sizes.view(np.uint64), _EXPONENT, out=sizes.view(np.uint64))
                ulps = max(ulps, float(np.divide(errors, sizes, out=sizes).max()) / limits_of(dtype).spacing)
        ours_squared, theirs_squared, errors_squared = map(float, sums)
        norms = math.sqrt(ours_squared) * math.sqrt(theirs_squared)
        if not errors_squared:
            cosine, share = 1.0, 0.0
        else:
            cosine = (ours_squared + theirs_squared - errors_squared) / (2 * norms) if norms else 0.0
            share = math.sqrt(errors_squared / ours_squared) if ours_squared else math.inf
    if math.isinf(absolute):
        cosine, relative = math.nan, math.inf
    cosine = float(np.clip(cosine, -1, 1))
    index = tuple(at for _, at in sorted(zip(order, index_of(worst, shape), strict=False)))
    return Metrics(cosine, share, absolute, relative, ulps if dtype.is_float else absolute, index)


def range_of(x: Array) -> tuple[float, float] | None:
    """The least and the greatest value, NaN aside."""
    ends = (float(np.fmin.reduce(x, None)), float(np.fmax.reduce(x, None))) if x.size else (math.nan, math.nan)
    return None if math.isnan(ends[0]) else ends
