"""Conversion between element types in NumPy: the definition that the vector code is tested against."""

from typing import get_args

import numpy as np
from numpy.typing import ArrayLike

from nputwin.errors import InvalidInput
from nputwin.formats import dtypes
from nputwin.formats.dtypes import Array, DType
from nputwin.formats.floats import FloatFormat, Rounding


def cast(x: Array, source: DType, target: DType, rounding: Rounding | None = None, saturate: bool = False) -> Array:
    """Convert with one rounding.

    Float to integer truncates unless `rounding` is given, always saturates, and turns NaN to 0. Integer to integer
    wraps unless `saturate`. A narrow float takes the nearest value unless `rounding` is given; what overflows
    becomes the largest value if `saturate`, else infinity, or NaN where the format has no infinity.
    """
    if source is target and not saturate:
        return x
    with np.errstate(all="ignore"):
        x = _widen(np.asarray(x), source)
        if target.format is not None:
            if target.bits == 16 and x.dtype == np.float32 and rounding in (None, "rint") and not saturate:
                return x.astype(target.numpy)
            codes = _encode(x.astype(np.float64), target.format, rounding or target.format.nearest, saturate)
            return codes.astype(dtypes.unsigned_like(target).numpy).view(target.numpy)
        if target.is_integer and source.is_float:
            return _to_integer(round_to_integer(x.astype(np.float64), rounding or "trunc"), target)
        if target.is_integer and source.is_integer and saturate:
            x = np.clip(x, max(source.limits[0], target.limits[0]), min(source.limits[1], target.limits[1]))
        return np.asarray(x).astype(target.numpy)


def round_to_integer(x: Array, rounding: Rounding) -> Array:
    if rounding == "round":
        whole = np.trunc(x)
        return np.where(abs(x - whole) >= 0.5, whole + np.sign(x), whole)
    return getattr(np, rounding)(x)


def _widen(x: Array, source: DType) -> Array:
    if source.coded and source.format is not None:
        return np.asarray(source.format.values.astype(np.float32)[x & ((1 << source.bits) - 1)])
    if source.is_narrow:
        return x.astype(np.float32 if source.is_float else np.int8)
    return x


def _to_integer(whole: Array, target: DType) -> Array:
    least, greatest = target.limits
    too_large = whole >= float(greatest + 1)  # float64 cannot hold the greatest 64-bit integer, but holds this
    carrier = np.uint64 if target.kind == "uint" else np.int64
    inside = np.where(too_large | np.isnan(whole), 0, np.maximum(whole, least)).astype(carrier)
    return np.where(too_large, carrier(greatest), inside).astype(target.numpy)


def _encode(x: Array, layout: FloatFormat, rounding: Rounding, saturate: bool) -> Array:
    """Find the two values of the format around each magnitude, and pick one."""
    steps = np.append(layout.values[layout.ladder], layout.beyond)
    magnitude, negative = abs(x), np.signbit(x)
    below = np.clip(np.searchsorted(steps, magnitude, side="right") - 1, 0, steps.size - 2)
    if rounding in ("rint", "round"):
        middle = (steps[below] + steps[below + 1]) / 2
        up = (magnitude > middle) | ((magnitude == middle) & ((rounding == "round") | (below % 2 == 1)))
    else:
        away = {"floor": negative, "ceil": ~negative, "trunc": np.zeros_like(negative)}[rounding]
        up = (away & (magnitude > steps[below])) | (magnitude >= layout.beyond)
    codes = np.append(layout.ladder, layout.overflow_code(saturate))[below + up]
    signed = negative & (layout.has_negative_zero | (codes != 0))
    return np.where(np.isnan(x), layout.nan_code or 0, codes | np.where(signed, layout.sign_bit, 0))


def encode(values: ArrayLike, dtype: str, *, rounding: Rounding | None = None, saturate: bool = True) -> Array:
    """The uint8 codes of `values` in a float format of at most eight bits, such as "hifloat8" or "float4_e1m2".

    `rounding` is "rint", "round", "floor", "ceil" or "trunc"; the default is the format's own rounding to nearest.
    """
    if rounding is not None and rounding not in get_args(Rounding):
        raise InvalidInput(f"rounding must be one of {', '.join(get_args(Rounding))}, not {rounding!r}")
    array = np.asarray(values)
    source = dtypes.as_dtype(array.dtype)
    if source.kind in ("complex", "string"):
        raise InvalidInput(f"values must be real numbers, not {source}")
    return cast(array, source, _byte_float(dtype), rounding, saturate).view(np.uint8)


def decode(codes: ArrayLike, dtype: str) -> Array:
    """The float32 values of `codes` in a float format of at most eight bits."""
    source, array = _byte_float(dtype), np.asarray(codes)
    if array.size and (array.dtype.kind not in "iu" or array.min() < 0 or array.max() >= 1 << source.bits):
        raise InvalidInput(f"codes of {source} must be integers from 0 to {(1 << source.bits) - 1}")
    return cast(array.astype(np.uint8).view(source.numpy), source, dtypes.float32)


def _byte_float(name: str) -> DType:
    dtype = dtypes.as_dtype(name)
    if not dtype.is_float or dtype.itemsize != 1:
        raise InvalidInput(f"dtype must be a float format of at most eight bits, not {dtype}")
    return dtype
