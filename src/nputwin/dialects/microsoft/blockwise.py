"""Weights that are quantised in blocks, as language models carry them."""

import numpy as np

from nputwin.dialects.microsoft import dialect
from nputwin.dialects.microsoft.common import plus, refuse, require_floats
from nputwin.formats import dtypes
from nputwin.graph.dims import ceil_div, may_equal
from nputwin.lang import functions as fn
from nputwin.lang.checks import checked_axis, may_broadcast_to, may_match, require, require_choice, require_dtype
from nputwin.lang.tensor import Tensor, cast, constant, round_to, widen
from nputwin.library.quantise import dequantised, lined_up, unpack_fields

# The values of bitsandbytes' sixteen codes, as fractions of a block's largest magnitude.
_FP4 = [sign * size / 12 for sign in (1.0, -1.0) for size in (0, 0.0625, 8, 12, 4, 6, 2, 3)]
_NF4 = [
    -1.0, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036, 0.0,
    0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1.0,
]  # fmt: skip


def _require_block_size(block_size: int) -> None:
    fits = block_size >= 16 and block_size.bit_count() == 1
    require(fits, "block_size must be a power of two from 16", block_size=block_size)


@dialect.operator("MatMulNBits")
def matmul_n_bits(
    a: Tensor,
    b: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    g_idx: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    accuracy_level: int = 0,  # the least precision that may be used for a; we keep all of it
    bits: int = 4,
    weight_prepacked: int = 0,
) -> Tensor:
    def rows(x: Tensor, length: int, name: str) -> Tensor:
        require(may_equal(x.size, N * length), f"{name} must have {length} elements for each of {N} rows", **{name: x})
        return x.reshape(N, length)

    refuse(weight_prepacked=weight_prepacked)
    require_floats(a=a, scales=scales, bias=bias)
    require_dtype([dtypes.uint8], b=b)
    require_dtype([dtypes.uint8, a.dtype], zero_points=zero_points)
    require_choice((2, 4, 8), bits=bits)
    _require_block_size(block_size)
    require(min(K, N) >= 1, "K and N must be positive", K=K, N=N)
    blocks = int(ceil_div(K, block_size))
    codes, scales = unpack_fields(rows(b, blocks * block_size * bits // 8, "b"), bits), rows(scales, blocks, "scales")
    if zero_points is None:
        zeros = fn.full((N, blocks), 1 << (bits - 1), dtypes.uint8)
    elif zero_points.dtype.is_float:
        codes, zeros = cast(codes, dtypes.float32), rows(zero_points, blocks, "zero_points")
    else:
        zeros = unpack_fields(rows(zero_points, int(ceil_div(blocks * bits, 8)), "zero_points"), bits)[:, :blocks]
    if g_idx is None:
        weights = dequantised(*lined_up(codes, scales, zeros, 1, block_size)).reshape(N, -1)
    else:
        scales, zeros = (fn.take(part, g_idx.reshape(-1)[:K], 1, wrap=False) for part in (scales, zeros))
        weights = dequantised(codes[:, :K], scales, zeros)
    return round_to(plus(fn.matmul(widen(a), weights[:, :K].transpose(1, 0)), bias), a.dtype)


@dialect.operator("MatMulBnb4")
def matmul_bnb4(
    a: Tensor,
    b: Tensor,
    absmax: Tensor,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    training_mode: bool = False,
    transB: bool = True,
) -> Tensor:
    """b holds an [N, K] matrix, each byte's high half first. Its blocks run on across the ends of rows."""
    refuse(**{"transB=0, which serves training,": not transB})
    require_floats(a=a, absmax=absmax)
    require_dtype([dtypes.uint8], b=b)
    require_choice((0, 1), quant_type=quant_type)
    _require_block_size(block_size)
    require(min(K, N) >= 1, "K and N must be positive", K=K, N=N)
    fits = may_equal(b.size, ceil_div(N * K, 2)) and may_equal(absmax.size, ceil_div(N * K, block_size))
    require(fits, f"b must hold {N * K} codes, and absmax a number for each block of them", b=b, absmax=absmax)
    codes = fn.flip(unpack_fields(b.reshape(-1, 1), 4), 1).reshape(-1)[: N * K]
    scales = widen(absmax).reshape(-1, 1)
    values = fn.gather(cast(constant(np.array([_FP4, _NF4][quant_type], np.float32)), scales.dtype), codes)
    weights = (values * scales.broadcast_to((absmax.size, block_size)).reshape(-1)[: N * K]).reshape(N, K)
    return round_to(fn.matmul(widen(a), weights.transpose(1, 0)), a.dtype)


@dialect.operator("GatherBlockQuantized")
def gather_block_quantized(
    data: Tensor,
    indices: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Tensor:
    """The codes are gathered first, so the whole table is never held as floats."""
    is_float, is_packed = data.dtype.is_float and data.dtype.bits <= 8, data.dtype is dtypes.uint8
    fits = is_float or is_packed or data.dtype in (dtypes.int4, dtypes.uint4)
    require(fits, "data must be int4, uint4, uint8, or a float of at most 8 bits", data=data)
    require(zero_points is None or not is_float, "floats take no zero_points", data=data)
    require_dtype([data.dtype], zero_points=zero_points)
    require_dtype([dtypes.int32, dtypes.int64], indices=indices)
    require_floats(scales=scales)
    along, axis = checked_axis(gather_axis, data.rank, data=data), checked_axis(quantize_axis, data.rank, data=data)
    if is_packed:
        require_choice((2, 4, 8), bits=bits)
        rule = "for uint8 data, gather_axis must be the first axis, and quantize_axis another one, the last"
        require(along == 0 < axis == data.rank - 1, rule, data=data, gather_axis=along, quantize_axis=axis)
    per_byte = 8 // bits if is_packed else 1
    if is_float and not block_size:
        block_size = max(int(data.shape[axis]), 1)
    else:
        _require_block_size(block_size)
    length = data.shape[axis] * per_byte
    shape = (*data.shape[:axis], blocks := ceil_div(length, block_size), *data.shape[axis + 1 :])
    fits = scales.rank == data.rank and (may_broadcast_to if is_float else may_match)(scales.shape, shape)
    require(fits, f"scales must have an element for each block, in the shape {list(shape)}", data=data, scales=scales)
    zeros_shape = (*shape[:-1], ceil_div(blocks, per_byte)) if is_packed else shape
    fits = zero_points is None or may_match(zero_points.shape, zeros_shape)
    require(fits, f"zero_points must have the shape {list(zeros_shape)}", zero_points=zero_points)

    def codes_of(x: Tensor) -> Tensor:
        return unpack_fields(x, bits) if per_byte > 1 else x

    def for_each_code(parameter: Tensor, is_coded: bool) -> Tensor:
        if axis == along:
            return fn.take(parameter, fn.where(indices < 0, indices + length, indices) / block_size, axis)
        taken = fn.take(parameter, indices, along)
        place = axis if axis < along else axis + indices.rank - 1
        return fn.take(codes_of(taken) if is_coded else taken, fn.arange(length) / block_size, place)

    if zero_points is None:
        zeros = fn.full((), 1 << (bits - 1), dtypes.uint8) if is_packed else None
    else:
        zeros = for_each_code(zero_points, is_coded=True)
    factors = for_each_code(scales.broadcast_to(shape), is_coded=False)
    return round_to(dequantised(codes_of(fn.take(data, indices, along)), factors, zeros), scales.dtype)
