"""Tables of functions of 8- and 16-bit codes, made as the interpreters make them."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from nputwin.dialects.tflite.operators import (
    Input,
    output,
    output_scale,
    rounded,
)
from nputwin.formats import dtypes
from nputwin.formats.dtypes import Array
from nputwin.lang.checks import require
from nputwin.lang.tensor import Tensor
from nputwin.library.fixed_point import (
    every_code,
    look_up,
    tabulate,
)

RealFunction = Callable[[Array], Array]

_RAISED = 0x800000000000000000000000000000800011009020440005C0467BAEFA7BD110
"""The entries of TFLite's table of the logistic function that are one above the rounded value."""
_LOGISTIC = rounded(65536 / (1 + np.exp(-np.arange(256) / 24))).astype(np.int64) + [
    _RAISED >> n & 1 for n in range(256)
]


def in_output_type(codes: Array) -> Array:
    dtype = output().dtype
    require(dtype.is_integer, "the output must be quantised, as the input is")
    return np.clip(np.nan_to_num(codes), *dtype.limits).astype(dtype.numpy)


def mapped(x: Input, function: Callable[[Tensor], Tensor]) -> Tensor:
    """`function` takes x less its zero point, as int64, and gives the output's codes."""
    require(x.dtype.bits <= 16, "quantised values must have 8 or 16 bits", input=x)
    return look_up(in_output_type(tabulate(function, every_code(x.dtype) - x.declared.zero_point)), x)


def sampled(x: Input, function: RealFunction) -> Tensor:
    """A real function by its value at each 8-bit code, or by interpolation between 513 values for 16 bits."""
    require(x.dtype.bits <= 16, "quantised values must have 8 or 16 bits", input=x)
    zero_point, scale = x.declared.zero_point, output_scale()
    if x.dtype.bits == 16:
        table = interpolated(function, x.scale, zero_point, scale, output().zero_point)
        return look_up(in_output_type(table), x)
    values = function((x.scale * (every_code(x.dtype) - zero_point).astype(np.float32)).astype(np.float64))
    return look_up(in_output_type(rounded(values.astype(np.float32) * (1 / scale)) + output().zero_point), x)


def interpolated(function: RealFunction, scale: Any, zero_point: int, output_scale: Any, output_zero: int) -> Array:
    """For each int16 code. Every sample is moved by half of the error in the middle of its step."""

    def at(places: Array) -> Array:
        return function(places.astype(np.float64)).astype(np.float32) * factor

    def nearest(x: Array) -> Array:
        return rounded(x).astype(np.float32)

    ends = np.array([-32768, 32767], np.float32)
    (first, last), (least, greatest) = (
        np.float32(scale) * (ends - zero_point),
        np.float32(output_scale) * (ends - output_zero),
    )
    step, factor = (last - first) / 512, 65536 / (greatest - least)
    places = first + np.arange(513, dtype=np.float32) * step
    samples = nearest(at(places[:-1]))
    errors = nearest((at(places[1:]) + samples) / 2) - nearest(at(places[:-1] + step / 2))
    table = np.append(samples - nearest(errors / 2), nearest(at(last[None])))
    table, codes = np.clip(np.nan_to_num(table, nan=-32768), -32768, 32767).astype(np.int64), every_code(dtypes.int16)
    index = 256 + (codes >> 7)
    slopes = (table[index + 1] - table[index]).astype(np.int16)
    return (table[index] + ((slopes * (codes & 127) + 64) >> 7)).astype(np.int16)


@functools.lru_cache(32)
def sigmoid16(multiplier: int, shift: int, is_tanh: bool) -> Array:
    """The logistic function or tanh of each int16 code, which `multiplier / 2**shift` takes to 3 * 4096 for 1."""
    x = (every_code(dtypes.int16) * multiplier + (1 << shift >> 1)).astype(np.int32).astype(np.int64) >> shift
    bits = 8 if is_tanh else 9
    index, rest = np.divmod(abs(x), 1 << bits)
    low, high = _LOGISTIC[np.minimum(index, 254)], _LOGISTIC[np.minimum(index, 254) + 1]
    y = np.where(index >= 255, 0xFFFF << 8 if is_tanh else 0x7FFF << 10, (low << bits) + rest * (high - low))
    if is_tanh:
        return (np.where(x >= 0, y - (1 << 23) + 128, (1 << 23) - y + 127) >> 8).astype(np.int16)
    return (np.where(x >= 0, y + 512, (1 << 25) - y + 511) >> 10).astype(np.int16)


@functools.cache
def gemmlowp16(function: Callable[[Tensor, int, int], Tensor], integer_bits: int) -> Array:
    return tabulate(lambda x: function(x, integer_bits, 16), every_code(dtypes.int16)).astype(np.int16)
