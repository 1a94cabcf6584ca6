"""Primitives that go between floats and quantised integers."""

from nputwin.dialects.mindspore.primitives import element_type, primitive
from nputwin.dialects.nnrt.tensors import dequantise, quantise, reads_of, writes_of
from nputwin.formats import dtypes
from nputwin.graph.source import SourceNode
from nputwin.lang import functions as fn
from nputwin.lang.checks import RuleBroken, require, require_choice
from nputwin.lang.tensor import Tensor, cast, round_to, widen

_BYTES = {dtypes.int8, dtypes.uint8}


@primitive("QuantDTypeCast", "stored")
def quant_dtype_cast(x: Tensor, *, dst_t: int, axis: int = 0, node: SourceNode) -> Tensor:
    """Between signed and unsigned bytes only the top bit changes, whatever the tensors' parameters say."""
    dtype, source, target = element_type(dst_t), reads_of(node)[0].quantisation, writes_of(node)[0].quantisation
    if {x.dtype, dtype} == _BYTES:
        return fn.bitcast(fn.bitcast(x, dtypes.uint8) ^ 128, dtype)
    require(x.dtype.is_float or source, "an input of integers must have quantisation parameters", x=x)
    y = dequantise(x, source, axis)
    if dtype.is_float:
        return round_to(y, dtype)
    if target is None or dtype not in _BYTES:
        raise RuleBroken("the output must be of floats, or of bytes with quantisation parameters", output=dtype)
    return quantise(y, target, dtype, axis)


@primitive("DynamicQuant", "floats")
def dynamic_quant(
    x: Tensor, *, symmetric: bool = False, dst_type: int = 32, activation_channel: bool = False
) -> Tensor:
    """The floats that the int8 result stands for, since its scale and zero point are no tensors of the graph."""
    require_choice([dtypes.int8], dst_type=element_type(dst_type))
    require(not activation_channel, "only one scale for the whole tensor is supported, not activation_channel")
    least, greatest = fn.reduce_min(x), fn.reduce_max(x)
    scale = fn.maximum(abs(least), abs(greatest)) / 127 if symmetric else (greatest - least) / 255
    scale = fn.where(scale > 0, scale, 0.01 / 255)
    zero_point = 0 * scale if symmetric else cast(cast(-128 - least / scale, dtypes.int32, rounding="round"), x.dtype)
    stored = cast(x * (1 / scale) + zero_point, dtypes.int8, rounding="round", quantises=True)
    return (cast(stored, widen(x).dtype) - zero_point) * scale
