"""The operators of models from Huawei's quantisation tools, AMCT and msModelSlim."""

from nputwin.dialects.ascend.common import CANN_DTYPES, FLOATS, as_float, dialect
from nputwin.dialects.ascend.quant.parameters import PACKED_FLAG, PACKED_SCALES, along, quantise, unpack_scale
from nputwin.formats import dtypes
from nputwin.formats.floats import Rounding
from nputwin.graph.dims import may_equal
from nputwin.lang import functions as fn
from nputwin.lang.checks import checked_axis, may_broadcast_to, require, require_choice, require_dtype
from nputwin.lang.tensor import Tensor, cast, round_to, widen
from nputwin.library import spatial
from nputwin.library.conv import biased, convolved
from nputwin.library.quantise import centred

_ROUNDINGS: dict[str, Rounding] = {"Round": "rint", "Floor": "floor", "Ceil": "ceil", "Trunc": "trunc"}
_CODE_TYPES = {"INT8": dtypes.int8, "INT4": dtypes.int4, "INT16": dtypes.int16}
_LARGEST_OFFSET = 32767 - 128
"""Beyond this, a code less its offset does not fit the int16 that exact products take."""


def _scaled(x: Tensor, scale: Tensor | float, twice: bool) -> Tensor:
    return x * scale * scale if twice else x * scale


@dialect.operator("AscendQuant")
def ascend_quant(
    x: Tensor,
    *,
    scale: float,
    offset: float,
    sqrt_mode: bool = False,
    round_mode: str = "Round",
    dst_type: str = "INT8",
    quant_bit: int = 8,
) -> Tensor:
    """`x * scale + offset`, rounded and saturated to INT8, INT4 or INT16. `sqrt_mode` applies the scale twice.

    "Round" is half to even. `quant_bit` is ignored, as CANN ignores it.

    Source: hicann/ops-nn: quant/ascend_quant/
    """
    require_dtype(FLOATS, x=x)
    require_choice(_ROUNDINGS, round_mode=round_mode)
    require_choice(_CODE_TYPES, dst_type=dst_type.rstrip())
    return quantise(
        _scaled(widen(x), scale, sqrt_mode) + offset, _CODE_TYPES[dst_type.rstrip()], _ROUNDINGS[round_mode]
    )


@dialect.operator("AscendAntiQuant")
def ascend_anti_quant(x: Tensor, *, scale: float, offset: float, dtype: int = 0, sqrt_mode: bool = False) -> Tensor:
    """`(x - offset) * scale`, in float32 (0) or float16 (1). `sqrt_mode` applies the scale twice.

    CANN's operator adds its offset, but the ONNX plug-in negates the attribute, so a file holds that of `AscendQuant`.

    Source: hicann/ops-nn: quant/ascend_anti_quant/framework/ascend_anti_quant_onnx_plugin.cpp
    """
    require_dtype(_CODE_TYPES.values(), x=x)
    require_choice((0, 1), dtype=dtype)
    return round_to(_scaled(as_float(x) - offset, scale, sqrt_mode), CANN_DTYPES[dtype])


@dialect.operator("AscendDequant")
def ascend_dequant(
    x: Tensor,
    deq_scale: Tensor,
    *,
    sqrt_mode: bool = False,
    relu_flag: bool = False,
    dtype: int = 0,
    axis: int | None = None,
) -> Tensor:
    """The int32 x times a scale for each channel, then ReLU if `relu_flag`, in float32 (0) or float16 (1).

    A uint64 scale has a float32 in its low word. `axis` is nputwin's: the reader sets it to 1 after a Conv, and to -1
    after a Gemm or MatMul.

    Source: hicann/ops-nn: quant/ascend_dequant/
    Inferred: `sqrt_mode` applies the scale twice. A packed scale keeps all 32 bits, where the device may keep 19.
    Refused: a packed scale with a weight offset or a shift, which is any higher bit but bit 46.
    """
    require_dtype([dtypes.int32], x=x)
    require_dtype((*PACKED_SCALES, *FLOATS), deq_scale=deq_scale)
    require_choice((0, 1), dtype=dtype)
    if deq_scale.dtype.is_integer:
        bits = cast(deq_scale, dtypes.int64)
        rule = "deq_scale may have no bit set above its float32 but bit 46"
        deq_scale = fn.checked(bits, fn.equal(bits & ~(PACKED_FLAG | 0xFFFFFFFF), 0), rule)
    scale = unpack_scale(deq_scale)
    if scale.rank > 1 and scale.rank == x.rank:
        require(may_broadcast_to(scale.shape, x.shape), "deq_scale must broadcast to x", x=x, deq_scale=scale)
    else:
        is_plain = x.rank >= 1 and (axis is not None or x.rank <= 2 or may_equal(scale.size, 1))
        require(is_plain, "x's channel axis is unknown, as no quantised Conv, Gemm or MatMul writes x", x=x)
        scale = along(
            "deq_scale", scale.reshape(scale.size), x, checked_axis(-1 if axis is None else axis, x.rank, x=x)
        )
    y = _scaled(as_float(x), scale, sqrt_mode)
    return round_to(fn.maximum(y, 0) if relu_flag else y, CANN_DTYPES[dtype])


def _centred(name: str, codes: Tensor, offset: float) -> Tensor:
    rule = f"{name} is uint8 with no zero point, as msModelSlim writes it for is_signed_quant=False; Ascend needs int8"
    require(codes.dtype is not dtypes.uint8, rule, **{name: codes})
    require_dtype((dtypes.int8, dtypes.int4), **{name: codes})
    fits = abs(offset) <= _LARGEST_OFFSET and offset == int(offset)
    require(fits, f"the offset of AscendQuant must be a whole number of at most {_LARGEST_OFFSET}", offset=offset)
    return centred(codes, int(offset), dtypes.int16)


@dialect.operator("AscendQuantConv")
def quantised_conv(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    x_offset: float = 0.0,
    w_offset: float = 0.0,
    auto_pad: str = "NOTSET",
    dilations: list[int] | None = None,
    group: int = 1,
    kernel_shape: list[int] | None = None,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Tensor:
    """What the reader makes of a Conv after `AscendQuant`: the exact int32 convolution of the codes less their offset.

    The bias of one output channel may be a scalar, as msModelSlim writes it.

    Source: Atlas-Ascend-Fork/amct: amct_pytorch/graph_based_compression/amct_pytorch/module/quant_module.py
    Inferred: the device's compiler subtracts the offset, as AMCT's simulation does, so padding is a real zero.
    Refused: INT16 codes.
    """
    require_dtype([dtypes.int32], bias=bias)
    image, filters = _centred("x", x, x_offset), _centred("w", w, w_offset)
    sums = convolved(image, filters, auto_pad, dilations, group, kernel_shape, pads, strides)
    return spatial.channels_first(biased(sums, bias if bias is None or bias.rank else bias[None]))


@dialect.operator("AscendQuantMatMul")
def quantised_matmul(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    x_offset: float = 0.0,
    w_offset: float = 0.0,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: bool = False,
    transB: bool = False,
) -> Tensor:
    """What the reader makes of a Gemm or MatMul after `AscendQuant`: the int32 product of codes less their offsets.

    Source: Atlas-Ascend-Fork/amct: amct_pytorch/graph_based_compression/amct_pytorch/module/quant_module.py
    Inferred: the device's compiler subtracts the offset, as AMCT's simulation does.
    Refused: INT16 codes, and an `alpha` or `beta` other than 1.
    """
    require_choice((1.0,), alpha=alpha, beta=1.0 if bias is None else beta)
    require_dtype([dtypes.int32], bias=bias)
    a, b = _centred("x", x, x_offset), _centred("w", w, w_offset)
    sums = fn.integer_matmul(a.transpose(1, 0) if transA else a, b.transpose(1, 0) if transB else b)
    return sums if bias is None else sums + bias.broadcast_to(sums.shape)
