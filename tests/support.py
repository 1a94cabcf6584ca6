"""Building small models, and comparing results."""

import itertools

import numpy as np
import onnx
import onnx.parser
import pytest
from onnx import helper, numpy_helper

import nputwin
from nputwin.dialects import custom
from nputwin.dialects.operator import Dialect, Operator
from nputwin.graph.source import SourceGraph, SourceNode
from nputwin.graph.types import PartialType
from nputwin.runtime.runner import Runner, make_engine

_numbers = itertools.count()


def parse(text, opset=18, **initializers):
    """A model from ONNX's text form of a graph."""
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "npu" : 1, "test" : 1]>'
    model = onnx.parser.parse_model(f"{header} graph {text}")
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(x), name) for name, x in initializers.items())
    return model


def one_node(op_type, inputs, outputs=1, domain="", opset=18, constants=(), shapes=None, **attributes):
    """A model of one node, named "n", and its feed. An input of None is absent. Extents are symbolic by default."""
    feed = {name: x for name, x in inputs.items() if x is not None and name not in constants}
    declared = [
        helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(x.dtype), (shapes or {}).get(name, [None] * x.ndim)
        )
        for name, x in feed.items()
    ]
    results = [f"y{number}" for number in range(outputs)]
    names = ["" if x is None else name for name, x in inputs.items()]
    node = helper.make_node(op_type, names, results, "n", domain=domain, **attributes)
    stored = [numpy_helper.from_array(inputs[name], name) for name in constants]
    graph = helper.make_graph([node], "g", declared, list(map(helper.make_empty_tensor_value_info, results)), stored)
    imports = [helper.make_opsetid("", opset), *([helper.make_opsetid(domain, 1)] if domain else [])]
    return helper.make_model(graph, opset_imports=imports, ir_version=10), feed


def run_node(op_type, inputs, engine="compiled", **options):
    model, feed = one_node(op_type, inputs, **options)
    return nputwin.InferenceSession(model, engine=engine).run(None, feed)


class Lowering:
    """Runs a function of core tensors on an engine. Inputs' extents are symbolic."""

    def __init__(self, function, engine="compiled", threads=None, outputs=1, dtypes=(), precision=None, strict=False):
        self._options = (function, make_engine(engine, threads, strict), outputs, dtypes, precision)
        self._runner = None

    def _start(self, count):
        function, engine, outputs, dtypes, precision = self._options
        name, dialect = f"Op{next(_numbers)}", custom.DIALECTS.setdefault("core", Dialect("custom", ("core",)))
        dialect.operators[name] = [Operator(dialect, name, lambda *inputs: function(*inputs))]
        inputs = {f"x{number}": PartialType(*dtypes[number : number + 1]) for number in range(count)}
        results = {f"y{number}": PartialType() for number in range(outputs)}
        node = SourceNode("core", name, tuple(inputs), tuple(results), name="n")
        return Runner(SourceGraph(inputs, results, [node]), engine, precision)

    def __call__(self, *arrays, summaries=None):
        self._runner = self._runner or self._start(len(arrays))
        graph = self._runner.graph
        results = self._runner.run(tuple(graph.outputs), dict(zip(graph.inputs, arrays, strict=True)), {}, summaries)
        return results[0] if len(results) == 1 else results

    def kernels(self, *arrays):
        summaries = []
        self(*arrays, summaries=summaries)
        return [step.kernel if not step.why_not_compiled else "numpy" for step in summaries]


def assert_same_bits(actual, expected):
    """Equal types, shapes and bits. Any NaN matches any other."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    with np.errstate(invalid="ignore"):
        both_nan = (actual != actual) & (expected != expected)
    bits = f"u{actual.itemsize}"
    differs = (np.array(actual).view(bits) != np.array(expected).view(bits)) & ~both_nan
    where = np.argwhere(differs)[:5].tolist()
    assert not differs.any(), f"{differs.sum()} differ, at {where}: {actual[differs][:5]} for {expected[differs][:5]}"


def refusal(kind, *fragments):
    """Expect an error of this kind whose message holds all these pieces."""
    return pytest.raises(kind, check=lambda error: all(fragment in str(error) for fragment in fragments))


def special_values(dtype):
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind == "f":
        info = np.finfo(dtype)
        sizes = [0, info.smallest_subnormal, info.tiny, 0.5, 1, 1.5, 2, 2.5, 3, 127.5, 2**31, 2**63, info.max, np.inf]
        with np.errstate(over="ignore"):
            return np.array([*sizes, *(-float(size) for size in sizes), np.nan], dtype)
    info = np.iinfo(dtype)
    values = [info.min, info.min + 1, -7, -1, 0, 1, 2, 7, info.bits - 1, info.bits, info.max - 1, info.max]
    return np.array([value for value in values if value >= info.min], dtype)


def from_torch(tensor):
    """A torch tensor as NumPy, bfloat16 too."""
    import ml_dtypes
    import torch

    return tensor.float().numpy().astype(ml_dtypes.bfloat16) if tensor.dtype == torch.bfloat16 else tensor.numpy()
