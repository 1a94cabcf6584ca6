"""A TFLite model's tensors from LiteRT's reference kernels, or from TFLite Micro."""

import contextlib
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

from nputwin.compare.interpreter import varying_nodes
from nputwin.compare.sources.runtimes import Computed
from nputwin.errors import Unsupported
from nputwin.formats.dtypes import Array
from nputwin.graph.source import SourceGraph

PACKAGES = {"litert": "ai-edge-litert", "tflite-micro": "tflite-micro"}
_ARENA_BYTES = 1 << 30


def _litert(path: str, inputs: Mapping[int, Array]) -> Any:
    litert = import_module("ai_edge_litert.interpreter")
    kernels = litert.OpResolverType.BUILTIN_REF
    interpreter = litert.Interpreter(
        path, experimental_op_resolver_type=kernels, experimental_preserve_all_tensors=True
    )
    for index, x in inputs.items():
        interpreter.resize_tensor_input(index, x.shape)
    interpreter.allocate_tensors()
    for index, x in inputs.items():
        interpreter.set_tensor(index, x)
    interpreter.invoke()
    return interpreter.get_tensor


def _micro(path: str, inputs: Mapping[int, Array]) -> Any:
    runtime = import_module("tflite_micro.python.tflite_micro.runtime")
    keeping = runtime.InterpreterConfig.kPreserveAllTensors
    interpreter = runtime.Interpreter.from_bytes(Path(path).read_bytes(), [], _ARENA_BYTES, keeping)
    for position, x in enumerate(inputs.values()):
        interpreter.set_input(x, position)
    interpreter.invoke()
    return lambda index: interpreter.GetTensor(index, 0)["tensor_data"].copy()


def on_interpreter(runtime: str, graph: SourceGraph, inputs: Mapping[str, Any]) -> Computed:
    from nputwin.dialects.tflite.reader import TfliteGraph

    if not isinstance(graph, TfliteGraph):
        raise Unsupported(f"{graph.origin}: {runtime} reads only TFLite")
    indices, arrays = {declared.name: index for index, declared in graph.tensors.items()}, {}
    given = {indices[name]: inputs[name] for name in graph.inputs if name not in graph.variables}
    try:
        read = (_litert if runtime == "litert" else _micro)(graph.origin, given)
    except ImportError:
        raise Unsupported(f"comparing with {runtime} needs it installed: pip install {PACKAGES[runtime]}") from None
    except (RuntimeError, ValueError) as error:
        raise Unsupported(f"{graph.origin}: {runtime} cannot run it: {error}") from None
    for name in (name for node in varying_nodes(graph) for name in node.outputs if name in indices):
        with contextlib.suppress(ValueError):  # it has no memory
            arrays[name] = read(indices[name])
    return Computed(arrays)
