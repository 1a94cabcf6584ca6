"""Convolutions kept whole, so that another runtime uses its own kernels instead of gathering every window."""

from collections.abc import Sequence

from nputwin.errors import Unsupported
from nputwin.export.builder import Builder, Wire
from nputwin.export.writers import writes
from nputwin.formats import dtypes
from nputwin.formats.dtypes import DType
from nputwin.graph.core import Node, Value
from nputwin.graph.dims import Shape
from nputwin.graph.types import TensorType
from nputwin.lang.tensor import Tensor, cast, emit
from nputwin.library import spatial
from nputwin.ops.core import CORE, define
from nputwin.passes.composites import inline_composites
from nputwin.passes.driver import rule
from nputwin.passes.patterns import Any, Op
from nputwin.passes.qdq import pads_with_zeros


@rule(Op("convolution", Any("x"), Any("weights")))
def as_onnx_conv(
    x: Tensor, weights: Tensor, strides: Sequence[int], dilations: Sequence[int], groups: int, shape: Shape
) -> Tensor | None:
    """None for what `Conv` and `ConvInteger` do not take."""
    if x.rank < 3 or 0 in weights.shape or not (x.dtype is dtypes.float32 or x.dtype.is_integer):
        return None
    amounts, maker = [0] * 2 * (x.rank - 2), x.value.producer
    if maker is not None and pads_with_zeros(maker):
        first, *pairs, last = maker.attributes["amounts"]
        found = [pair[side] for side in (0, 1) for pair in pairs]
        if first == last == (0, 0) and all(isinstance(amount, int) for amount in found):
            x, amounts = Tensor(maker.inputs[0]), found
    operands, zeros = [x, weights], []
    if x.dtype.is_integer:
        spans = [_with_zero(_span(each.value)) for each in operands]
        if any(greatest - least > 255 for least, greatest in spans):
            return None
        # Both become uint8, because ONNX Runtime may saturate a product of uint8 by int8.
        zeros = [-least for least, _ in spans]
        operands = [cast(cast(z, dtypes.int16) + zero, dtypes.uint8) for z, zero in zip(operands, zeros, strict=True)]
    image, filters = spatial.channels_first(operands[0]), operands[1].transpose(-1, -2, *range(x.rank - 2))
    options = {"strides": tuple(strides), "dilations": tuple(dilations), "pads": tuple(amounts), "group": groups}
    result = {"dtype": dtypes.int32 if zeros else x.dtype, "shape": (shape[0], shape[-1], *shape[1:-1])}
    return spatial.channels_last(emit("onnx_conv", image, filters, zeros=tuple(zeros), **result, **options))


CONVOLUTIONS = [as_onnx_conv, inline_composites]


def _with_zero(span: tuple[int, int]) -> tuple[int, int]:
    return min(span[0], 0), max(span[1], 0)


def _span(value: Value) -> tuple[int, int]:
    """Bounds on the elements of an integer tensor, from how it was made."""
    node, (least, greatest) = value.producer, value.dtype.limits
    if value.data is not None and value.data.size:
        return int(value.data.min()), int(value.data.max())
    if node is None or not all(x.dtype.is_integer for x in node.inputs):
        return least, greatest
    if node.op == "literal":
        low = high = node.attributes["number"]
    elif node.op in ("cast", "pad") or CORE[node.op].kind == "view":
        lows, highs = zip(*map(_span, node.inputs), strict=True)
        low, high = min(lows), max(highs)
    elif node.op == "subtract":
        a, b = map(_span, node.inputs)
        low, high = a[0] - b[1], a[1] - b[0]
    else:
        return least, greatest
    return (low, high) if least <= low and high <= greatest else (least, greatest)  # else it may have wrapped


def _result(x: TensorType, w: TensorType, *, dtype: DType, shape: Shape, **attributes: object) -> TensorType:
    return TensorType(dtype, shape)


@define("onnx_conv", "other", _result)
def _never_run(*operands: object, **attributes: object) -> None:
    """Only a graph that is being written has this operator, and there only shapes are computed."""
    raise Unsupported("a shape depends on the result of a convolution")


@writes("onnx_conv")
def _convolution(
    op: Builder, node: Node, x: Wire, w: Wire, *, zeros: tuple[int, ...], dtype: DType, shape: Shape, **options: object
) -> Wire:
    if zeros:
        return op.add("ConvInteger", [x, w, *(op.constant(zero, x.dtype) for zero in zeros)], [dtype], **options)[0]
    return op.add("Conv", [x, op.cast(w, dtype)], [dtype], **options)[0]
