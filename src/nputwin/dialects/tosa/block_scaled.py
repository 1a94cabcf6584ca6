"""The MX formats of TOSA 1.1, in which 32 elements along the last axis share a power of two.

A file spells them in two ways: as two tensors of a `*_BLOCK_SCALED` operator, or as one block-scaled tensor of an
ordinary operator. Either way a lowering gets the elements and the scales.
"""

from typing import Any

import numpy as np

from nputwin.dialects.tosa import conv_matmul, data_movement
from nputwin.dialects.tosa.rules import BLOCK_SCALED, LOWERINGS, as_declared, current_node, dialect, operator
from nputwin.dialects.tosa.tensors import BLOCK, MXINT8_STEP, Declared
from nputwin.formats import dtypes
from nputwin.graph.dims import may_equal
from nputwin.lang import functions as fn
from nputwin.lang import static
from nputwin.lang.checks import may_match, require, require_choice
from nputwin.lang.tensor import Tensor, cast, widen

_FRACTION_BITS, _BIAS = 52, 127
"""Of float64, and of a scale's exponent."""


def _blocks(x: Tensor) -> Tensor:
    fits = x.rank and may_equal(x.shape[-1] % BLOCK, 0)
    require(fits, f"the last extent must be a multiple of {BLOCK}", tensor=x)
    return x.reshape(*x.shape[:-1], x.shape[-1] // BLOCK, BLOCK)


def _check_scale(data: Tensor, scale: Tensor) -> None:
    rule = "the scale must have the data's shape, with an element for each block"
    require(may_match(_blocks(data).shape[:-1], scale.shape), rule, data=data, scale=scale)


def _dequantised(data: Tensor, scale: Tensor) -> Tensor:
    _check_scale(data, scale)
    factor = widen(scale) * MXINT8_STEP if data.dtype.is_integer else widen(scale)
    return (cast(_blocks(data), factor.dtype) * factor[..., None]).reshape(*data.shape)


def _overflow_threshold(declared: Declared) -> float:
    """Halfway from the format's greatest value to the one that would follow it."""
    if (layout := declared.dtype.format) is None:
        return 127.5 * MXINT8_STEP
    return float(layout.values[layout.ladder[-1]] + layout.beyond) / 2


def _quantised(x: Tensor, declared: Declared) -> list[Tensor]:
    """Each block gets the least scale at which none of it overflows."""
    blocks = _blocks(widen(x))
    largest = cast(fn.reduce_max(abs(blocks), -1), dtypes.float64)
    # Subtracting the floats' bits gives the floor of their quotient's logarithm. Only E4M3 rounds its threshold down.
    threshold = int(np.float64(_overflow_threshold(declared)).view(np.int64)) + (declared.element == "FP8E4M3")
    exponent = ((fn.bitcast(largest, dtypes.int64) - threshold) >> _FRACTION_BITS) + 1
    code = fn.where(largest < float("inf"), fn.clip(exponent + _BIAS, 0, 2 * _BIAS), 255)
    scale = fn.bitcast(cast(code, dtypes.uint8), dtypes.float8_e8m0fnu)
    steps = (blocks / cast(scale, blocks.dtype)[..., None]).reshape(*x.shape)
    if current_node().mode.precise:
        return [steps, scale]
    steps = steps / MXINT8_STEP if declared.dtype.is_integer else steps
    return [cast(steps, declared.dtype, rounding="rint", saturate=True, quantises=True), scale]


@operator("CAST_FROM_BLOCK_SCALED")
def cast_from(input_data: Tensor, input_scale: Tensor, *, block_size: int) -> Tensor:
    require_choice([BLOCK], block_size=block_size)
    return _dequantised(input_data, input_scale)


@operator("CAST_TO_BLOCK_SCALED")
def cast_to(input_data: Tensor, *, block_size: int) -> list[Tensor]:
    require_choice([BLOCK], block_size=block_size)
    return _quantised(input_data, current_node().output_types[0])


@operator("MATMUL_T_BLOCK_SCALED")
def matmul_t(A_data: Tensor, A_scale: Tensor, B_data: Tensor, B_scale: Tensor, *, block_size: int) -> Tensor:
    require_choice([BLOCK], block_size=block_size)
    A, B = _dequantised(A_data, A_scale), _dequantised(B_data, B_scale)
    require(may_equal(B.shape[0], 1) or may_equal(A.shape[0], B.shape[0]), "B's batch size must be 1, or A's", A=A, B=B)
    return fn.matmul(A, conv_matmul.transposed(B, 3))


@operator("CONV2D_BLOCK_SCALED")
def convolve(
    input_data: Tensor,
    input_scale: Tensor,
    weight_data: Tensor,
    weight_scale: Tensor,
    bias: Tensor,
    pad: Tensor,
    stride: Tensor,
    dilation: Tensor,
    *,
    block_size: int,
) -> Tensor:
    require_choice([BLOCK], block_size=block_size)
    x, weight = _dequantised(input_data, input_scale), _dequantised(weight_data, weight_scale)
    zero, (pads, strides, dilations) = fn.full((1,), 0, x.dtype), map(static.ints_of, (pad, stride, dilation))
    return conv_matmul.convolve(
        x, weight, bias, zero, zero, pad=pads, stride=strides, dilation=dilations, local_bound=False, acc_type="FP32"
    )


def _check_list(tensors: list[Tensor], block_size: int) -> None:
    """A list is a plain tensor, or data and its scale."""
    require_choice([BLOCK if len(tensors) == 2 else 1], block_size=block_size)
    if len(tensors) == 2:
        _check_scale(*tensors)


@operator("RESHAPE_BLOCK_SCALED")
def reshape(*input: Tensor, block_size: int) -> list[Tensor]:
    *tensors, shape = input
    _check_list(tensors, block_size)
    data = data_movement.reshape(tensors[0], shape)
    return [data, *(scale.reshape(*_blocks(data).shape[:-1]) for scale in tensors[1:])]


@operator("ROW_GATHER_BLOCK_SCALED")
def row_gather(*input: Tensor, block_size: int) -> list[Tensor]:
    *tensors, indices, row_count = input
    _check_list(tensors, block_size)
    return [data_movement.row_gather(x, indices, row_count) for x in tensors]


def _with_scales(operands: tuple[Tensor, ...]) -> list[tuple[Tensor, Tensor | None]]:
    listed = zip(operands, current_node().input_types, strict=True)
    return [(x, next(listed)[0] if declared.is_scaled else None) for x, declared in listed]


@dialect.operator("CAST", "DIM", "MATMUL_T", "CONV2D", "CONV3D", "TRANSPOSE_CONV2D", since=BLOCK_SCALED, outputs=None)
def compute(*operands: Tensor, **attributes: Any) -> list[Tensor]:
    node = current_node()
    real = [x if scale is None else _dequantised(x, scale) for x, scale in _with_scales(operands)]
    if node.output_types[0].is_scaled:
        require(not attributes["input_unsigned"], "input_unsigned needs an integer input")
        return as_declared(_quantised(real[0], node.output_types[0]))
    return as_declared([LOWERINGS[node.op_type](*real, **attributes)])


_MOVES = ("IDENTITY", "CONCAT", "RESHAPE", "REVERSE", "SLICE", "TILE", "TRANSPOSE", "RESIZE")


@dialect.operator(*_MOVES, "GATHER", "ROW_GATHER", "SCATTER", since=BLOCK_SCALED, outputs=None)
def move(*operands: Tensor, **attributes: Any) -> list[Tensor]:
    """Blocks move whole, so each element can take its scale along."""
    op_type, pairs = current_node().op_type, _with_scales(operands)
    data = LOWERINGS[op_type](*(x for x, _ in pairs), **attributes)
    if op_type == "SLICE":
        is_whole = may_equal(static.dims_of(pairs[1][0])[-1] % BLOCK, 0)
    else:
        is_whole = (
            attributes.get("perms", [data.rank - 1])[-1] == data.rank - 1 and attributes.get("mode") != "BILINEAR"
        )
    require(is_whole, f"a block of {BLOCK} elements must stay whole")
    spread = (
        x if scale is None else scale[..., None].broadcast_to(_blocks(x).shape).reshape(*x.shape) for x, scale in pairs
    )
    return as_declared([data, _blocks(LOWERINGS[op_type](*spread, **attributes))[..., 0]])
