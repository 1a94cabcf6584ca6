"""What a model declares about its tensors, and the arithmetic of quantised ones."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nputwin.formats import dtypes
from nputwin.formats.dtypes import Array, DType
from nputwin.graph.dims import may_equal
from nputwin.graph.source import SourceNode
from nputwin.graph.types import PartialType
from nputwin.lang.checks import checked_axis, require, require_dtype
from nputwin.lang.tensor import Tensor, as_tensor, cast, common_dtype, constant, round_to, widen
from nputwin.library.quantise import centred, saturated

DATA_TYPES = (
    None,
    dtypes.bool_,
    *(dtypes.int8, dtypes.int16, dtypes.int32, dtypes.int64),
    *(dtypes.uint8, dtypes.uint16, dtypes.uint32, dtypes.uint64),
    *(dtypes.float16, dtypes.float32, dtypes.float64),
)
"""In the order of `OH_NN_DataType`."""

FLOATS = DATA_TYPES[-3:]


class Quantisation(NamedTuple):
    """`real = scale * (stored - zero_point)`, with one pair for the tensor or one for each channel."""

    scales: tuple[float, ...]
    zero_points: tuple[int, ...]


@dataclass
class Declared:
    """A tensor of a model. -1 is an unknown extent; None is a type or a rank that is still to be inferred."""

    dtype: DType | None = None
    shape: tuple[int, ...] | None = None
    tensor_type: int = 0
    data: Array | None = None
    quantisation: Quantisation | None = None
    format: str = ""
    """The order of an image's axes, such as "NHWC", if the model states it."""

    @property
    def type(self) -> PartialType:
        shape = None if self.shape is None else tuple(None if extent == -1 else extent for extent in self.shape)
        return PartialType(self.dtype, shape)

    @property
    def count(self) -> int:
        """The number of elements, which NNRt takes to be 0 for a dynamic shape."""
        return 0 if self.shape is None or -1 in self.shape else math.prod(self.shape)


@dataclass(eq=False)
class Node(SourceNode):
    """An operation, with the model's declarations of its operands."""

    declared_inputs: tuple[Declared, ...] = ()
    declared_outputs: tuple[Declared, ...] = ()


def reads_of(node: SourceNode) -> tuple[Declared, ...]:
    return node.declared_inputs if isinstance(node, Node) else (Declared(),) * len(node.inputs)


def writes_of(node: SourceNode) -> tuple[Declared, ...]:
    return node.declared_outputs if isinstance(node, Node) else (Declared(),) * len(node.outputs)


def as_declared_index(x: Tensor, node: SourceNode, position: int = 0) -> Tensor:
    """Positions or extents as int32, or as int64 where the output is declared so."""
    is_long = any(declared.dtype is dtypes.int64 for declared in writes_of(node)[position : position + 1])
    return cast(x, dtypes.int64 if is_long else dtypes.int32)


def _per_channel(numbers: tuple[float, ...], dtype: DType, x: Tensor, axis: int | None) -> Tensor:
    """Ready to broadcast to x. An axis of None allows only one number."""
    if len(numbers) > 1:
        require(axis is not None, "only weights and QUANT_DTYPE_CAST take quantisation for each channel", tensor=x)
        axis = checked_axis(axis or 0, x.rank, tensor=x)
        rule = "there must be one scale, or one for each channel"
        require(may_equal(x.shape[axis], len(numbers)), rule, tensor=x, axis=axis, scales=len(numbers))
        if len(set(numbers)) > 1:
            return constant(np.array(numbers, dtype.numpy).reshape(-1, *[1] * (x.rank - axis - 1)))
    return as_tensor(numbers[0], dtype)


def _require_usable(quantisation: Quantisation, dtype: DType) -> None:
    scales, zero_points = quantisation
    limits, (least, greatest) = np.finfo(np.float32), dtype.limits
    usable = all(float(limits.tiny) <= scale <= float(limits.max) for scale in scales)
    require(usable, "each scale must be positive and within float32's range", scales=scales)
    require(all(least <= n <= greatest for n in zero_points), f"each zero point must fit {dtype}", found=zero_points)


def _centred(x: Tensor, quantisation: Quantisation, dtype: DType, axis: int | None) -> Tensor:
    _require_usable(quantisation, x.dtype)
    zero_points = _per_channel(quantisation.zero_points, dtype, x, axis)
    return centred(x, zero_points if any(quantisation.zero_points) else None, dtype)


def dequantise(x: Tensor, quantisation: Quantisation | None, axis: int | None = None) -> Tensor:
    """The real values, as float32. Parameters have no effect on a tensor that is not of integers."""
    if quantisation is None or not x.dtype.is_integer:
        return x
    return _centred(x, quantisation, dtypes.float32, axis) * _per_channel(quantisation.scales, dtypes.float32, x, axis)


def quantise(x: Tensor, quantisation: Quantisation, dtype: DType, axis: int | None = None) -> Tensor:
    """`clamp(round(x / scale + zero_point))`, with ties away from zero as in C."""
    _require_usable(quantisation, dtype)
    x = widen(x)
    scales, zero_points = (_per_channel(numbers, x.dtype, x, axis) for numbers in quantisation)
    return saturated(x / scales + zero_points, dtype, "round")


def affine(
    multiply: Callable[[Tensor, Tensor], Tensor],
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    node: SourceNode,
    channel_axis: int = 0,
) -> Tensor:
    """The real `multiply(x, weight) + bias` of stored operands. The weight's `channel_axis` is the result's last.

    If both factors are quantised bytes, their products are summed exactly, and so is a bias of plain int32.
    """
    of_x, of_weight, of_bias, *_ = *(declared.quantisation for declared in reads_of(node)), None
    if of_x and of_weight and {x.dtype, weight.dtype} <= {dtypes.int8, dtypes.uint8}:
        y = multiply(_centred(x, of_x, dtypes.int16, None), _centred(weight, of_weight, dtypes.int16, channel_axis))
        if bias is not None and bias.dtype is dtypes.int32 and of_bias is None:
            y, bias = y + _checked_bias(bias, y), None
        scales = tuple(of_x.scales[0] * scale for scale in of_weight.scales)
        y, dtype = cast(y, dtypes.float32) * _per_channel(scales, dtypes.float32, y, -1), dtypes.float32
    else:
        floats = [factor for factor in (x, weight) if factor.dtype.is_float]
        x, weight = dequantise(x, of_x), dequantise(weight, of_weight, channel_axis)
        require_dtype(FLOATS, x=x, weight=weight)
        dtype = common_dtype(*floats or [x])
        y = multiply(widen(x), weight if weight.dtype is x.dtype else cast(weight, widen(x).dtype))
    if bias is not None:
        bias = dequantise(bias, of_bias, 0)
        require(bias.dtype.is_float, "bias must be of floats, or int32 if both factors are quantised bytes", bias=bias)
        y = y + _checked_bias(cast(bias, y.dtype), y)
    return round_to(y, dtype)


def _checked_bias(bias: Tensor, y: Tensor) -> Tensor:
    fits = bias.rank == 1 and may_equal(bias.shape[0], y.shape[-1])
    require(fits, "bias must have one element for each output channel", bias=bias, result=y)
    return bias
