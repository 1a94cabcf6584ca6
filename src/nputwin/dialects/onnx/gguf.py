"""Weights in GGUF's block formats. The onnx package decodes them, since it holds their code books."""

import math

import onnx

from nputwin.dialects.onnx.schema import dialect, dtype_of
from nputwin.formats import dtypes
from nputwin.formats.dtypes import Array
from nputwin.graph.types import TensorType
from nputwin.lang import functions as fn
from nputwin.lang.checks import may_match, require, require_choice
from nputwin.lang.tensor import Tensor, round_to


@dialect.operator("DequantizePacked", since=29)
def dequantize_packed(x: Tensor, *, format: str, shape: list[int], output_dtype: int = 1) -> Tensor:
    from onnx.reference import ReferenceEvaluator  # slow to import
    from onnx.reference.ops.op_dequantize_packed import GGUF_BLOCK_SIZES, GGUF_FORMATS

    require_choice(GGUF_FORMATS, format=format)
    require_choice(dtypes.FLOATS, output_dtype=dtype_of(output_dtype))
    elements, block_bytes = GGUF_BLOCK_SIZES[GGUF_FORMATS[format]]
    fits = shape and min(shape) >= 0 and shape[-1] % elements == 0
    require(fits, f"shape must end in a multiple of {elements}, and have no negative extent", shape=shape)
    size = math.prod(shape) // elements * block_bytes
    require(may_match(x.shape, (size,)), f"x must be a vector of {size} bytes", x=x, format=format, shape=shape)

    def decode(packed: Array) -> object:
        node = onnx.helper.make_node("DequantizePacked", ["x"], ["y"], format=format, shape=shape)
        return ReferenceEvaluator(node).run(None, {"x": packed})

    return round_to(fn.call(decode, [x], [TensorType(dtypes.float32, tuple(shape))])[0], dtype_of(output_dtype))
