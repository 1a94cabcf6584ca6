"""Tensors to compare that no dump holds: those of another engine, of ONNX Runtime, or of a second model."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from nputwin.compare.interpreter import Stepper, varying_nodes
from nputwin.errors import Unsupported
from nputwin.formats.dtypes import Array, DType
from nputwin.formats.precision import Precision
from nputwin.graph.source import SourceGraph
from nputwin.runtime.runner import Runner, make_engine

ONNX_RUNTIME = "onnxruntime"


@dataclass
class Computed:
    arrays: dict[str, Array]
    unmatched: list[str] = field(default_factory=list)
    lacking: dict[str, str] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)
    is_model: bool = False

    def __contains__(self, name: str) -> bool:
        return name in self.arrays

    def load(self, name: str, dtype: DType, shape: tuple[int, ...] | None) -> Array:
        return self.arrays[name]


def _computed(names: Iterable[str], values: Iterable[Any], unmatched: Iterable[str] = ()) -> Computed:
    return Computed({name: x for name, x in zip(names, values, strict=True) if isinstance(x, np.ndarray)}, [*unmatched])


def varying_names(graph: SourceGraph) -> list[str]:
    return [name for node in varying_nodes(graph) for name in node.outputs if name]


def run_for(
    graph: SourceGraph, names: Iterable[str], inputs: Mapping[str, Any], engine: str, how: Precision
) -> list[Any]:
    runner = Runner(graph, make_engine(engine, None, strict=True), how)
    return runner.run(tuple(names), dict(inputs))


def on_engine(graph: SourceGraph, inputs: Mapping[str, Any], engine: str, precision: Precision) -> Computed:
    names = varying_names(graph)
    return _computed(names, run_for(graph, names, inputs, engine, precision))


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
    names = [name for name in varying_names(stepper.graph) if name in written]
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
