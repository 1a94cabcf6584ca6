"""Reductions, running sums and orders."""

import math

import numpy as np

from nputwin.dialects.onnx import indexing
from nputwin.dialects.tflite.operators import Input, operator, output, output_scale
from nputwin.errors import Unsupported
from nputwin.lang import functions as fn
from nputwin.lang import static
from nputwin.lang.checks import checked_axis
from nputwin.lang.tensor import Tensor
from nputwin.library import spatial
from nputwin.library.fixed_point import Multiplier, long


def _axes(x: Tensor, axes: Tensor) -> list[int]:
    """An axis may be named twice."""
    return sorted({checked_axis(axis, x.rank, input=x) for axis in static.ints_of(axes)}) if x.rank else []


def _quantised_sum(x: Input, axes: list[int], keep_dims: bool, is_mean: bool) -> Tensor:
    """A mean divides the multiplier by the count, with as many more bits as it has room for."""
    mantissa, exponent = map(int, Multiplier.of(np.float64(x.scale) / output_scale()))
    if is_mean and (count := math.prod(int(x.shape[axis]) for axis in axes)):
        shift = min(count.bit_length() - 1, 32, 31 + exponent)
        mantissa, exponent = (mantissa << shift) // count, exponent - shift
    return Multiplier(mantissa, exponent).times(fn.reduce_sum(x.centred(), axes, keep_dims)) + output().zero_point


@operator("MEAN")
def mean(x: Input, axes: Input, *, keep_dims: bool = False) -> Tensor:
    if x.declared.is_quantised:
        return _quantised_sum(x, _axes(x, axes), keep_dims, is_mean=True)
    return fn.mean(x if x.dtype.is_float else long(x), _axes(x, axes), keep_dims)


def _reduction(name: str, combine: str) -> None:
    @operator(name)
    def lowering(x: Input, axes: Input, *, keep_dims: bool = False) -> Tensor:
        if x.declared.is_quantised and combine == "add":
            return _quantised_sum(x, _axes(x, axes), keep_dims, is_mean=False)
        if x.declared.is_quantised and combine == "multiply":
            raise Unsupported("a product of quantised values is not supported")
        return fn.reduce(combine, x, _axes(x, axes), keep_dims)


for _name, _combine in {
    "SUM": "add", "REDUCE_PROD": "multiply", "REDUCE_MAX": "maximum", "REDUCE_MIN": "minimum", "REDUCE_ANY": "or",
    "REDUCE_ALL": "and",
}.items():  # fmt: skip
    _reduction(_name, _combine)


@operator("ARG_MAX")
def arg_max(x: Input, axis: Input) -> Tensor:
    return fn.arg_extreme("maximum", x, int(static.scalar_of(axis)))


@operator("ARG_MIN")
def arg_min(x: Input, axis: Input) -> Tensor:
    return fn.arg_extreme("minimum", x, int(static.scalar_of(axis)))


@operator("TOPK_V2")
def top_k(x: Input, k: Input) -> tuple[Tensor, Tensor]:
    return indexing.top_k(x, k)


@operator("CUMSUM")
def cumsum(x: Input, axis: Input, *, exclusive: bool = False, reverse: bool = False) -> Tensor:
    along, is_quantised = checked_axis(static.scalar_of(axis), x.rank, input=x), x.declared.is_quantised
    terms = x.centred() << 19 if is_quantised else x
    sums = fn.cumulative_sum(fn.flip(terms, along) if reverse else terms, along)
    sums = spatial.pad(sums, [(1, -1) if exclusive and each == along else (0, 0) for each in range(x.rank)])
    sums = fn.flip(sums, along) if reverse else sums
    if not is_quantised:
        return sums
    sums -= x.declared.zero_point << 19  # TFLite Micro starts from the code 0
    return Multiplier.of(2 * np.float64(x.scale) / 2**20 / output_scale()).times(sums) + output().zero_point
