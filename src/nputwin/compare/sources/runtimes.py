"""Tensors to compare that no dump holds: those of another engine, of ONNX Runtime, or of a second model."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from nputwin.compare.interpreter import Stepper, varying_nodes
from nputwin.compare.sources.observations import gather_inputs
from nputwin.errors import InvalidInput, Unsupported
from nputwin.formats import dtypes
from nputwin.formats.dtypes import Array, DType
from nputwin.formats.precision import Precision
from nputwin.graph.source import SourceGraph, SourceNode
from nputwin.graph.types import PartialType
from nputwin.runtime.runner import Runner, make_engine

ONNX_RUNTIME = "onnxruntime"

_QUANTISED = ("quant", "qlinear", "integer", "nbits", "rescale")
"""Parts of the names of operators that only a quantised model has."""


@dataclass
class Computed:
    arrays: dict[str, Array]
    unmatched: list[str] = field(default_factory=list)

    def __contains__(self, name: str) -> bool:
        return name in self.arrays

    def load(self, name: str, dtype: DType, shape: tuple[int, ...] | None) -> Array:
        return self.arrays[name]


def _computed(names: Iterable[str], values: Iterable[Any], unmatched: Iterable[str] = ()) -> Computed:
    return Computed({name: x for name, x in zip(names, values, strict=True) if isinstance(x, np.ndarray)}, [*unmatched])


def _varying(graph: SourceGraph) -> list[str]:
    return [name for node in varying_nodes(graph) for name in node.outputs if name]


def _run(graph: SourceGraph, names: Iterable[str], inputs: Mapping[str, Any], engine: str, how: Precision) -> list[Any]:
    runner = Runner(graph, make_engine(engine, None, strict=True), how)
    return runner.run(tuple(names), dict(inputs))


def on_engine(graph: SourceGraph, inputs: Mapping[str, Any], engine: str, precision: Precision) -> Computed:
    names = _varying(graph)
    return _computed(names, _run(graph, names, inputs, engine, precision))


def on_onnx_runtime(path: Path, stepper: Stepper, inputs: Mapping[str, Any]) -> Computed:
    """With no graph optimisation, so that each node runs as itself."""
    if type(stepper.graph) is not SourceGraph:
        raise Unsupported(f"{path}: ONNX Runtime reads only ONNX; `nputwin lower` writes this model so")
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # a comparison should report to no one
    try:
        import onnxruntime  # type: ignore[import-untyped,import-not-found,unused-ignore]
    except ImportError:
        raise Unsupported("comparing with ONNX Runtime needs it installed: pip install onnxruntime") from None
    import onnx

    model = onnx.load(path, "protobuf", load_external_data=False)
    written = {name for node in model.graph.node for name in node.output}
    names = [name for name in _varying(stepper.graph) if name in written]
    listed = {output.name for output in model.graph.output}
    model.graph.output.extend(onnx.helper.make_empty_tensor_value_info(name) for name in names if name not in listed)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level, options.log_severity_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL, 4
    options.add_session_config_entry(
        "session.model_external_initializers_file_folder_path", str(path.absolute().parent)
    )
    try:
        session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        return _computed(names, session.run(names, {name: x for name, x in inputs.items() if x is not None}))
    except Exception as error:  # its exceptions share no base of their own
        raise Unsupported(f"{path}: ONNX Runtime cannot run it: {error}") from None


def of_second_model(
    first: Stepper, second: SourceGraph, inputs: Mapping[str, Any], precision: Precision
) -> tuple[Computed, int | None]:
    """The tensors that have the same names in both, and the bits of its integers if only the second is quantised."""
    if missing := [name for name in second.inputs if name not in inputs and name not in second.constants]:
        raise InvalidInput(f"{second.origin}: has the input {missing[0]!r}, which {first.graph.origin} lacks")
    feed = {name: _converted(inputs[name], declared) for name, declared in second.inputs.items() if name in inputs}
    types, seen = Stepper(second).dtypes, _as_read(second)
    names = [name for name in _varying(second) if _are_alike(first.dtypes.get(name), types.get(seen.get(name, name)))]
    names = [name for name in names if name in first.writers]
    wanted = [seen.get(name, name) for name in names]
    arrays = _run(second, wanted, gather_inputs(second, feed, None), "compiled", precision)
    computed = _computed(names, arrays, (name for name in second.outputs if name not in names))
    if not _quantisers(second) - _quantisers(first.graph):
        return computed, None
    widths = [x.bits for x in types.values() if x.is_integer and x.bits < 8]
    widths += [node.attributes.get("bits", 4) for node in second.nodes if "NBits" in node.op_type]
    return computed, min(widths, default=8)


def _are_alike(ours: DType | None, theirs: DType | None) -> bool:
    """A quantised model may give its codes the name of the floats that they stand for."""
    return ours is None or theirs is None or (ours in dtypes.FLOATS) == (theirs in dtypes.FLOATS)


def _converted(x: Any, declared: PartialType) -> Any:
    is_float = isinstance(x, np.ndarray) and dtypes.as_dtype(x.dtype) in dtypes.FLOATS
    return x.astype(declared.dtype.numpy) if is_float and declared.dtype in dtypes.FLOATS else x


def _quantisers(graph: SourceGraph) -> Counter[str]:
    return Counter(node.op_type for node in graph.nodes if any(part in node.op_type.lower() for part in _QUANTISED))


def _as_read(graph: SourceGraph) -> dict[str, str]:
    """What a value is once quantised and dequantised, if it has no other use: the range may stand for a Relu."""
    readers: dict[str, list[SourceNode]] = {}
    for node in graph.nodes_for(graph.outputs):
        for name in node.reads:
            readers.setdefault(name, []).append(node)

    def through(name: str, op_type: str) -> str:
        nodes = readers.get(name, [])
        is_only = nodes and all(node.op_type == op_type and node.inputs[0] == name for node in nodes)
        return nodes[0].outputs[0] if is_only and name not in graph.outputs else ""

    found = {name: through(through(name, "QuantizeLinear"), "DequantizeLinear") for name in readers}
    return {name: other for name, other in found.items() if other}
