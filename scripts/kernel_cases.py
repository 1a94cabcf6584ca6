"""Seeded models that reach every family of kernels, at extents that end in part of a vector."""

from collections.abc import Iterator
from typing import Any

import ml_dtypes
import numpy as np
import onnx
from onnx import TensorProto

from examples import llama
from tests.support import one_node, parse, special_values

Case = tuple[str, onnx.ModelProto, dict[str, Any]]

_CAST_TO = ("FLOAT16", "BFLOAT16", "FLOAT8E4M3FN", "FLOAT8E5M2FNUZ", "FLOAT4E2M1", "DOUBLE", "BOOL")
_INTEGERS = ("INT4", "INT8", "UINT8", "INT16", "INT32", "UINT32", "INT64", "UINT64")


def cases() -> Iterator[Case]:
    random = np.random.default_rng(0)
    for family in (_elementwise, _rows, _products, _operators):
        yield from family(random)


def _case(name: str, feed: dict[str, Any], nodes: list[str], **constants: Any) -> Case:
    """Node N gives `yN`, which is an output. Extents are symbolic."""
    types = {x: TensorProto.DataType.Name(onnx.helper.np_dtype_to_tensor_dtype(feed[x].dtype)).lower() for x in feed}
    inputs = ", ".join(f"{types[x]}[{', '.join('?' * feed[x].ndim)}] {x}" for x in feed)
    outputs = ", ".join(f"y{number}" for number in range(len(nodes)))
    body = "\n".join(
        f"y{number}{node}" if node[0] == "," else f"y{number} = {node}" for number, node in enumerate(nodes)
    )
    return name, parse(f"({inputs}) => ({outputs}) {{ {body} }}", opset=23, **constants), feed


def _every_size(random: np.random.Generator, dtype: Any) -> dict[str, Any]:
    """Every pair of extremes, then random bits, then ordinary numbers."""
    extremes, dtype = special_values(dtype), np.dtype(dtype)

    def extended(start: Any) -> Any:
        bits = np.frombuffer(random.bytes(20_000 * dtype.itemsize), dtype)
        return np.concatenate([start, bits, (5 * random.standard_normal(20_002)).astype(dtype)])

    return {"a": extended(np.repeat(extremes, extremes.size)), "b": extended(np.tile(extremes, extremes.size))}


def _elementwise(random: np.random.Generator) -> Iterator[Case]:
    floats, doubles = _every_size(random, np.float32), _every_size(random, np.float64)
    exact = [f"{op}(a, b)" for op in ("Add", "Mul", "Div", "Max", "Min", "Less", "Equal")]
    exact += [f"{op}(a)" for op in ("Round", "Floor", "Sqrt", "Exp", "Log")]
    maths = [f"{op}(a)" for op in ("Tanh", "Erf", "Sin", "Cos", "Sigmoid", "Gelu", "Softplus")]
    yield _case("float32 arithmetic and maths", floats, [*exact, *maths, "Pow(a, b)"])
    yield _case("float64 arithmetic and maths", doubles, exact)
    casts = [f"Cast<to = {getattr(TensorProto, name)}>(a)" for name in _CAST_TO + _INTEGERS]
    back = [f"Cast<to = 1>(y{number})" for number in range(len(casts))]
    yield _case("casts from float32 and back", floats, casts + back)
    yield _case("casts from float64", doubles, [casts[0], casts[1], casts[-1], "Cast<to = 1>(a)"])
    yield _case("float16 arithmetic", _every_size(random, np.float16), [*exact[:4], "Add(y1, a)"])
    for dtype in (np.int8, np.int32, np.int64):
        feed = _every_size(random, dtype)
        feed["b"][feed["b"] == 0] = 3
        yield _case(f"{dtype.__name__} arithmetic", feed, [*exact[:4], "Mod(a, b)", "Cast<to = 1>(a)", casts[0]])


def _rows(random: np.random.Generator) -> Iterator[Case]:
    x, places = random.standard_normal((37, 1003), np.float32), random.integers(-37, 37, (21, 1003))
    moves = ["Transpose(x)", "Gather<axis = 1>(x, i)", "GatherElements(x, i)", "Slice(x, one, far, one, two)"]
    moves += ["Pad(x, pads)", "Concat<axis = 1>(x, x)"]
    numbers = {"one": [1], "two": [2], "far": [2000], "pads": [1, 2, 3, 4], "axis": 1}
    yield _case("moves and look-ups", {"x": x, "i": places}, moves, **numbers)
    rows = ["Softmax(x)", "LogSoftmax<axis = 0>(x)", "LayerNormalization(x, x)", "ReduceMean(x)", "ArgMax<axis = 1>(x)"]
    yield _case("rows", {"x": x}, [*rows, ", scale, zero = DynamicQuantizeLinear(x)"])
    ordered = ["CumSum(x, axis)", ", places = TopK(x, two)", "GatherElements(x, i)"]
    ordered += ['ScatterElements<reduction = "add">(x, i, y2)', ", order = TopK(i, two)"]
    yield _case("scan, top, sort and scatter", {"x": x, "i": places}, ordered, **numbers)
    long = np.tile(x.ravel(), 3)
    yield "dot", *one_node("Sdot", {"x": long, "y": long[::-1]}, domain="sip")
    packed = long[: long.size // 2 * 2].view(np.uint64)
    yield "complex dot", *one_node("Cdot", {"x": packed, "y": packed[::-1]}, domain="sip", conjugate=1)


def _products(random: np.random.Generator) -> Iterator[Case]:
    def floats(*shape: int) -> Any:
        return random.standard_normal(shape, np.float32)

    def codes(*shape: int) -> Any:
        return random.integers(-128, 128, shape, np.int8)

    products = ["Gemm(a, w, c)", "MatMul(a, b)", "MatMul(row, w)"]
    for dtype in (np.float32, np.float16, np.float64):
        a, b, c = (floats(*shape).astype(dtype) for shape in ((45, 531), (531, 75), (75,)))
        yield _case(f"{dtype.__name__} products", {"a": a, "b": b, "row": a[:1]}, products, w=b, c=c)
    products = ["MatMulInteger(a, w)", "MatMulInteger(a, b)", "MatMulInteger(u, w, middle)"]
    products += ["QLinearMatMul(a, s, z, w, s, z, s, z)"]
    scales = {"s": np.float32(0.001), "z": np.int8(3), "middle": np.uint8(120)}
    for depth in (531, 532):  # terms go in pairs, or in fours where the processor has such an instruction
        a, b = codes(45, depth), codes(depth, 75)
        a[0], b[:, 0] = -128, -128  # the sums that a saturating instruction would get wrong
        yield _case(f"8-bit products of {depth}", {"a": a, "b": b, "u": a.view(np.uint8)}, products, w=b, **scales)

    padded, pooled = "pads = [1, 1, 1, 1]", "kernel_shape = [3, 3], strides = [2, 2]"
    layers = [f"Conv<{padded}>(x, w)", "Conv<strides = [2, 2]>(x, w)", f"Conv<group = 19, {padded}>(x, each)"]
    layers += ["Conv(x, point)", f"MaxPool<{pooled}>(y0)", f"AveragePool<{pooled}>(y0)"]
    weights = {"w": floats(70, 19, 3, 3), "each": floats(19, 1, 3, 3), "point": floats(35, 19, 1, 1)}
    yield _case("convolutions and pools", {"x": floats(2, 19, 23, 21)}, layers, **weights)
    wide = floats(64, 64, 3, 3)
    yield _case("a wide convolution", {"x": floats(1, 64, 28, 28)}, [f"Conv<{padded}>(x, w)", "Relu(y0)"], w=wide)
    layers = [f"ConvInteger<{padded}>(x, w, z)", f"QLinearConv<group = 19, {padded}>(x, s, z, each, s, z, s, z)"]
    weights = {"w": codes(70, 19, 3, 3), "each": codes(19, 1, 3, 3)}
    yield _case("8-bit convolutions", {"x": codes(2, 19, 23, 21)}, layers, **weights, **scales)
    x, w = codes(1, 48, 13, 9), codes(70, 48, 3, 3)
    yield _case("a wide 8-bit convolution", {"x": x}, [f"ConvInteger<{padded}>(x, w)"], w=w)
    for down in (0, 1):
        feed = {"a": floats(203, 406), "x": floats(203, 2).view(np.uint64)[:, 0]}
        yield f"a triangle, transposed {down}", *one_node("Trmv", feed, domain="sip", lower=1, transposed=down)
    heads = {name: floats(2, 3, 75, 24) for name in "qkv"}
    yield _case("attention", heads, ["Attention<is_causal = 1>(q, k, v)"])


def _operators(random: np.random.Generator) -> Iterator[Case]:
    x = random.standard_normal((19, 1002)).astype(np.float16)
    yield "HiFloat8 SwiGLU", *one_node("DequantSwigluQuant", {"x": x}, 2, "npu", quant_mode="dynamic", dst_type=34)
    config, dtype = llama.Config(layers=1, heads=4, key_value_heads=2, head_size=24, longest=256), ml_dtypes.bfloat16
    model = llama.build(config, llama.random_weights(config, vocabulary=301, inner=530), dtype)
    yield "a bfloat16 decoder", model, llama.first_feed(config, random.integers(0, 301, (2, 75)), dtype)
