"""The `bounds_` files of precise mode, by which Arm's verifier scales its tolerance in a test of one operator."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from nputwin.dialects.tosa.reader import TosaGraph
from nputwin.dialects.tosa.rules import BLOCK_SCALED, TosaNode
from nputwin.errors import Unsupported
from nputwin.formats import dtypes
from nputwin.formats.dtypes import Array, DType
from nputwin.runtime.runner import Runner, make_engine

_OF_MAGNITUDE: dict[str, Callable[[Array], Array]] = {
    "SIN": lambda x: x,
    "COS": lambda x: 1 + x,
    "EXP": lambda x: 2 * x,
    "SIGMOID": lambda x: 2 + 2 * x,
    "TANH": lambda x: 8 * x,
    "LOG": lambda x: np.full_like(x, 5),
}
_SUMMED_INPUTS = {
    "AVG_POOL2D": 1,
    "AVG_POOL2D_ADAPTIVE": 1,
    "REDUCE_SUM": 1,
    "MATMUL": 2,
    "MATMUL_T": 2,
    "RFFT2D": 1,
    "FFT2D": 2,
}
_SUMMED_INPUTS |= dict.fromkeys(("CONV2D", "CONV3D", "DEPTHWISE_CONV2D", "TRANSPOSE_CONV2D"), 3)


def with_bounds(
    graph: TosaGraph, inputs: Mapping[str, Array], results: Mapping[str, Array]
) -> dict[str, tuple[Array, Array]]:
    """For each output, the verifier's reference and its bounds."""
    known = (*_OF_MAGNITUDE, *_SUMMED_INPUTS, "POW", "RESCALE")
    if len(graph.nodes) != 1 or graph.nodes[0].op_type not in known:
        raise Unsupported(f"{graph.origin}: a bounds file is defined only for a graph of one of {', '.join(known)}")
    (node,) = graph.nodes
    if node.version == BLOCK_SCALED:
        raise Unsupported(f"{graph.origin}: bounds files are not written for block-scaled tensors")
    assert isinstance(node, TosaNode)
    operands, result = [{**graph.constants, **inputs}[name] for name in node.inputs], results[node.label]
    with np.errstate(all="ignore"):
        if node.op_type == "RESCALE":
            return {node.label: _rescale_range(node, *operands)}
        if node.op_type == "POW":
            bounds = [_power_error(node.input_types[0].dtype, operands[0], operands[1], result)]
        elif node.op_type in _OF_MAGNITUDE:
            bounds = [_OF_MAGNITUDE[node.op_type](np.abs(operands[0]))]
        else:
            bounds = _sum_of_magnitudes(graph, node, operands)
    return {name: (results[name], np.asarray(x)) for name, x in zip(node.outputs, bounds, strict=True)}


def _limits(dtype: DType) -> tuple[float, float]:
    """A float type's least normal number, and its spacing at 1."""
    import ml_dtypes  # slow to import

    info = ml_dtypes.finfo(dtype.numpy)  # type: ignore[no-untyped-call,unused-ignore]
    return float(info.smallest_normal), float(info.eps)


def _sum_of_magnitudes(graph: TosaGraph, node: TosaNode, operands: list[Array]) -> list[Array]:
    count = _SUMMED_INPUTS[node.op_type]
    summed = zip(operands[:count], node.input_types, strict=False)
    magnitudes = [np.maximum(np.abs(x), _limits(declared.dtype)[0]) for x, declared in summed]
    if "FFT" in node.op_type:
        total = sum(x.sum((1, 2), keepdims=True) for x in magnitudes)
        return [np.broadcast_to(total, declared.shape) for declared in node.output_types]
    if not node.attributes.get("local_bound", True):
        magnitudes[0] = np.full_like(magnitudes[0], magnitudes[0].max())
    constants = dict(zip(node.inputs, magnitudes + operands[count:], strict=True))
    return Runner(replace(graph, inputs={}, constants=constants), make_engine("float64", None)).run(node.outputs, {})


def _power_error(dtype: DType, x: Array, y: Array, result: Array) -> Array:
    """What `exp(y * log(x))` may lose in each of its three steps."""
    least, spacing = _limits(dtype)
    exponent = y * np.log(x)
    of_product = spacing * 5.5 * np.maximum(np.maximum(np.abs(exponent), least), np.abs(y) / 10)
    units = (3 if dtype is dtypes.float32 else 1) + 2 * np.abs(exponent + of_product)
    return np.where((x == 0) | (y == 0), 0, result * np.expm1(of_product) + spacing * units * np.maximum(result, least))


def _rescale_range(node: TosaNode, x: Array, *parameters: Array) -> tuple[Array, Array]:
    """The least and the greatest result that INEXACT_ROUND allows."""
    source, target = node.input_types[0].dtype, node.output_types[0].dtype
    read = dtypes.unsigned_like(source) if node.attributes["input_unsigned"] else source
    written = dtypes.unsigned_like(target) if node.attributes["output_unsigned"] else target
    multiplier, shift, input_zp, output_zp = parameters
    centred = x.astype(read.numpy).astype(float) - input_zp.astype(read.numpy)
    exact = (centred * multiplier * np.exp2(-shift.astype(float))).reshape(x.shape)
    middle = exact + output_zp.astype(written.numpy).item()
    slack = 0.5 + (3 * np.abs(exact) + np.abs(middle)) * 2.0**-24  # four roundings to float32
    least, greatest = (
        np.asarray(np.clip(end, *written.limits)).astype(written.numpy).astype(target.numpy)
        for end in (np.ceil(middle - slack), np.floor(middle + slack))
    )
    return least, greatest
