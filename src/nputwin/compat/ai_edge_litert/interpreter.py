"""`Interpreter` and its signature runners. Whichever kernels are asked for, results are the reference kernels'."""

import enum
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from nputwin.dialects.plugins import load_plugins
from nputwin.dialects.readers import read_bytes_of
from nputwin.dialects.tflite.reader import NEXT, File
from nputwin.dialects.tflite.tensors import Declared
from nputwin.errors import Error
from nputwin.formats.dtypes import Array
from nputwin.graph.types import PartialType
from nputwin.runtime.runner import Runner, make_engine

__all__ = ["Interpreter", "OpResolverType", "SignatureRunner", "load_delegate"]


class OpResolverType(enum.Enum):
    AUTO = 0
    BUILTIN = 1
    BUILTIN_REF = 2
    BUILTIN_WITHOUT_DEFAULT_DELEGATES = 3


def load_delegate(library: str, options: object = None) -> None:
    raise ValueError(f"Failed to load delegate from {library}: nputwin's stand-in for LiteRT has no delegates")


@contextmanager
def _raising(kind: type[Exception]) -> Iterator[None]:
    try:
        yield
    except Error as error:
        raise kind(str(error)) from error


def _details(index: int, declared: Declared, shape: Sequence[int]) -> dict[str, Any]:
    zero_points = (
        np.broadcast_to(declared.zero_points, declared.scales.shape or 0).astype(np.int32)
        if declared.scales.size
        else np.zeros(0, np.int32)
    )
    return {
        "name": declared.name.rstrip("'"),
        "index": index,
        "shape": np.array(shape, np.int32),
        "shape_signature": np.array(declared.signature if -1 in declared.signature else shape, np.int32),
        "dtype": declared.dtype.numpy.type,
        "quantization": (float(declared.scale), declared.zero_point) if declared.scales.size == 1 else (0.0, 0),
        "quantization_parameters": {
            "scales": declared.scales.copy(),
            "zero_points": zero_points,
            "quantized_dimension": declared.axis,
            "block_size": 0,
        },
        "sparsity_parameters": {},
    }


class _Subgraph:
    """A subgraph's tensors by index, with the values that its caller has set and that its last run gave."""

    def __init__(self, owner: "Interpreter", signature: str | None) -> None:
        self._file, self._signature, self._options = owner._file, signature, owner._options
        self.entry = self._file.root["subgraphs"][self._file.subgraph_index(signature)]
        self.graph, self._states = self._file.graph(signature), owner._states
        self.shapes = {index: declared.shape for index, declared in self.graph.tensors.items()}
        self.values: dict[int, Array] = {}
        self.runner: Runner | None = None

    def declared(self, index: int) -> Declared:
        if index not in self.graph.tensors:
            raise ValueError(f"Invalid tensor index {index}: no operator of the model uses such a tensor")
        return self.graph.tensors[index]

    def details(self, index: int) -> dict[str, Any]:
        return _details(int(index), self.declared(index), self.shapes[index])

    def resize(self, index: int, shape: Sequence[int], strict: bool) -> None:
        signature, shape = self.declared(index).signature, tuple(map(int, shape))
        if strict and (
            len(shape) != len(signature) or any(n not in (-1, m) for n, m in zip(signature, shape, strict=True))
        ):
            raise RuntimeError(
                f"a strict resize may change only unknown extents of {list(signature)}, not to {list(shape)}"
            )
        if shape != self.shapes[index]:
            self.shapes[index], self.runner = shape, None

    def allocate(self) -> None:
        if self.runner is not None:
            return
        (engine, threads, keeps_all), graph = self._options, self._file.graph(self._signature)
        names = {index: declared.name for index, declared in graph.tensors.items()}
        for index in self.entry["inputs"]:
            graph.inputs[names[index]] = PartialType(graph.tensors[index].dtype, self.shapes[index])
        written = {name for node in graph.nodes for name in node.outputs} if keeps_all else graph.outputs.keys()
        self._results = {index: name for index, name in names.items() if name in written}
        self._wanted = (*self._results.values(), *(name + NEXT for name in graph.variables))
        graph.outputs = dict.fromkeys(self._wanted, PartialType())
        self.runner = Runner(graph, make_engine(engine, threads))
        for index, name in self._results.items():
            if (shape := self.runner.types[name].shape) is not None and None not in shape:
                self.shapes[index] = tuple(map(int, shape))  # type: ignore[arg-type]
        self.values = {
            n: np.zeros(self.shapes[n], graph.tensors[n].dtype.numpy) for n in (*self._results, *self.entry["inputs"])
        }

    def value(self, index: int) -> Array:
        declared = self.declared(index)
        if index in self.values:
            return self.values[index]
        if declared.name in self.graph.constants:
            return self._states.get(declared.name, self.graph.constants[declared.name])
        if self.runner is None:
            raise ValueError("Tensor data is null. Run allocate_tensors() first")
        raise ValueError(f"Tensor data is null: tensor {index} is kept only with experimental_preserve_all_tensors")

    def set(self, index: int, value: Any) -> None:
        declared, value = self.declared(index), np.asarray(value)
        if value.dtype != declared.dtype.numpy:
            found, expected = value.dtype.name.upper(), declared.dtype.numpy.name.upper()
            raise ValueError(
                f"Cannot set tensor: Got value of type {found} but expected type {expected} "
                f"for input {index}, name: {declared.name} "
            )
        if value.shape != self.shapes[index]:
            raise ValueError(
                f"Cannot set tensor: Dimension mismatch. Got {list(value.shape)} "
                f"but expected {list(self.shapes[index])} for input {index}."
            )
        if declared.name in self.graph.variables:
            self._states[declared.name] = value.copy()
        elif index not in self.entry["inputs"] or self.runner is None:
            raise ValueError(
                f"Cannot set tensor: tensor {index} is no input, or allocate_tensors() has not been called"
            )
        else:
            self.values[index][...] = value

    def invoke(self) -> None:
        if self.runner is None:
            raise RuntimeError("Invoke called on model that is not ready.")
        graph = self.graph
        feed = {graph.tensors[index].name: self.values[index] for index in self.entry["inputs"]}
        feed |= {name: self._states.get(name, graph.constants[name]) for name in graph.variables}
        results = self.runner.run(self._wanted, feed)
        for index, result in zip(self._results, results, strict=False):
            self.values[index], self.shapes[index] = result, result.shape
        self._states.update(zip(graph.variables, results[len(self._results) :], strict=True))


class Interpreter:
    """`arithmetic` and `engine` are nputwin's own. The first also comes from NPUTWIN_TFLITE_ARITHMETIC."""

    def __init__(
        self,
        model_path: str | os.PathLike[str] | None = None,
        model_content: bytes | None = None,
        experimental_delegates: Sequence[object] | None = None,
        num_threads: int | None = None,
        experimental_op_resolver_type: OpResolverType = OpResolverType.AUTO,
        experimental_preserve_all_tensors: bool = False,
        experimental_disable_delegate_clustering: bool = False,
        experimental_default_delegate_latest_features: bool = False,
        *,
        arithmetic: str | None = None,
        engine: str = "compiled",
    ) -> None:
        if bool(model_path) == bool(model_content):
            raise ValueError("Exactly one of `model_path` and `model_content` must be specified.")
        if experimental_delegates:
            raise ValueError("nputwin's stand-in for LiteRT has no delegates")
        if num_threads is not None and (not isinstance(num_threads, int) or num_threads < 1):
            raise ValueError("num_threads should be an integer of at least 1")
        self._options, self._states = (engine, num_threads or 1, experimental_preserve_all_tensors), dict[str, Array]()
        chosen = arithmetic or os.environ.get("NPUTWIN_TFLITE_ARITHMETIC")
        with _raising(ValueError):
            load_plugins(())
            self._file = read_bytes_of(model_path or model_content, lambda data: File(data, chosen))
            self._main = _Subgraph(self, None)
        self._signatures: dict[str, _Subgraph] = {}

    def allocate_tensors(self) -> None:
        with _raising(RuntimeError):
            self._main.allocate()

    def invoke(self) -> None:
        with _raising(RuntimeError):
            self._main.invoke()

    def get_input_details(self) -> list[dict[str, Any]]:
        return list(map(self._main.details, self._main.entry["inputs"]))

    def get_output_details(self) -> list[dict[str, Any]]:
        return list(map(self._main.details, self._main.entry["outputs"]))

    def get_tensor_details(self) -> list[dict[str, Any]]:
        return list(map(self._main.details, sorted(self._main.graph.tensors)))

    def resize_tensor_input(self, input_index: int, tensor_size: Sequence[int], strict: bool = False) -> None:
        self._main.resize(input_index, tensor_size, strict)

    def set_tensor(self, tensor_index: int, value: Any) -> None:
        self._main.set(tensor_index, value)

    def get_tensor(self, tensor_index: int) -> Array:
        return self._main.value(tensor_index).copy()

    def tensor(self, tensor_index: int) -> Callable[[], Array]:
        return lambda: self._main.value(tensor_index)

    def reset_all_variables(self) -> None:
        """As in LiteRT, this is for the states of recurrent layers, and not for those of `VAR_HANDLE`."""
        for name in self._states.keys() - self._file.resources.keys():
            del self._states[name]

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        signatures = sorted(self._file.signatures.items())
        return {
            key: {side: sorted(x["name"] for x in entry[side]) for side in ("inputs", "outputs")}
            for key, entry in signatures
        }

    def get_signature_runner(self, signature_key: str | None = None) -> "SignatureRunner":
        signatures = self._file.signatures
        if signature_key is None and len(signatures) != 1:
            raise ValueError(f"signature_key is None and the model has {len(signatures)} signatures")
        key = next(iter(signatures)) if signature_key is None else signature_key
        with _raising(ValueError):
            if key not in self._signatures:
                self._signatures[key] = _Subgraph(self, key) if self._file.subgraph_index(key) else self._main
        return SignatureRunner(self._signatures[key], signatures[key])


class SignatureRunner:
    def __init__(self, subgraph: _Subgraph, signature: dict[str, Any]) -> None:
        self._subgraph = subgraph
        self._inputs, self._outputs = (
            {x["name"]: x["tensor_index"] for x in signature[side]} for side in ("inputs", "outputs")
        )

    def __call__(self, **inputs: Any) -> dict[str, Array]:
        if inputs.keys() != self._inputs.keys():
            raise ValueError(f"the signature takes the inputs {sorted(self._inputs)}, not {sorted(inputs)}")
        for name, value in inputs.items():
            self._subgraph.resize(self._inputs[name], np.shape(value), strict=False)
        with _raising(RuntimeError):
            self._subgraph.allocate()
            for name, value in inputs.items():
                self._subgraph.set(self._inputs[name], value)
            self._subgraph.invoke()
        return {name: self._subgraph.value(index).copy() for name, index in self._outputs.items()}

    def get_input_details(self) -> dict[str, dict[str, Any]]:
        return {name: self._subgraph.details(index) for name, index in self._inputs.items()}

    def get_output_details(self) -> dict[str, dict[str, Any]]:
        return {name: self._subgraph.details(index) for name, index in self._outputs.items()}
