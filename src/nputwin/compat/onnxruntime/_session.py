"""`InferenceSession` with ONNX Runtime's methods, descriptions and exceptions."""

import copy
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from google.protobuf.message import DecodeError  # type: ignore[import-untyped,unused-ignore]

from nputwin.compat.onnxruntime._binding import IOBinding
from nputwin.compat.onnxruntime._options import (
    RunOptions,
    SessionOptions,
    apply_overrides,
    check_options,
    is_strict,
    refuse,
)
from nputwin.compat.onnxruntime._providers import CPU, ProviderOptions, Providers, check_providers
from nputwin.compat.onnxruntime._values import OrtValue, unwrapped
from nputwin.compat.onnxruntime.capi import onnxruntime_pybind11_state as errors
from nputwin.dialects.readers import read_model
from nputwin.errors import Error, InvalidInput, InvalidModel
from nputwin.graph.source import SourceGraph
from nputwin.graph.types import PartialType, type_name
from nputwin.runtime import session

_NO_VERSION = 2**63 - 1  # What ONNX Runtime reports for a model that states none.


@dataclass(frozen=True)
class NodeArg:
    """An input or an output. An unknown rank gives an empty shape."""

    name: str
    type: str
    shape: list[int | str | None]


@dataclass
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


def _metadata(graph: SourceGraph) -> ModelMetadata:
    found = graph.metadata
    texts = (found.get(key, "") for key in ("producer_name", "graph_name", "domain", "doc_string", "graph_doc_string"))
    producer, name, domain, description, graph_description = texts
    version = _NO_VERSION if found.get("model_version") is None else found["model_version"]
    return ModelMetadata(
        producer, name, domain, description, graph_description, version, found.get("metadata_props", {})
    )


def _input(name: str, declared: PartialType) -> NodeArg:
    return NodeArg(
        name, type_name(declared.dtype, declared.containers) if declared.dtype else "", declared.plain_shape or []
    )


def _output(inferred: session.ValueInfo, declared: PartialType, input_axes: set[Any]) -> NodeArg:
    """Callers parse the names of axes, so the file's own come before nputwin's formulas."""
    stated = declared.plain_shape
    found = stated or [] if inferred.shape is None else inferred.shape
    if stated is None or len(stated) != len(found):
        stated = [None] * len(found)
    shape = [
        dim if isinstance(dim, int) or (label is None and dim in input_axes) else label
        for dim, label in zip(found, stated, strict=True)
    ]
    return NodeArg(inferred.name, inferred.type or "", shape)


def _load_error(error: Error) -> Error:
    if isinstance(error, errors.InvalidArgument):
        return error
    if isinstance(error, InvalidModel):
        is_undecodable = isinstance(error.__context__, DecodeError)
        return (errors.InvalidProtobuf if is_undecodable else errors.InvalidGraph)(str(error))
    return errors.Fail(str(error))


class InferenceSession:
    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Providers = None,
        provider_options: ProviderOptions = None,
        **kwargs: Any,
    ) -> None:
        if not isinstance(path_or_bytes, str | bytes | os.PathLike):
            raise TypeError(f"the model must be a path or bytes, not {type(path_or_bytes).__name__}")
        if not isinstance(sess_options, SessionOptions | None):
            raise TypeError(f"sess_options must be a SessionOptions, not {type(sess_options).__name__}")
        if int(kwargs.get("read_config_from_model", os.environ.get("ORT_LOAD_CONFIG_FROM_MODEL") == "1")):
            refuse("read_config_from_model", "pass the options as sess_options")
        # Callers such as optimum read _model_path.
        self._model_path = None if isinstance(path_or_bytes, bytes) else os.fspath(path_or_bytes)
        self._sess_options = options = copy.copy(sess_options) if sess_options else SessionOptions()
        check_options(options)
        check_providers(providers, provider_options)
        if self._model_path is not None and not os.path.exists(self._model_path):
            raise errors.NoSuchFile(f"{self._model_path}: there is no such file")
        try:
            graph = read_model(path_or_bytes)
            apply_overrides(options, graph)
            self._inputs_meta = [_input(*pair) for pair in graph.inputs.items() if pair[0] not in graph.constants]
            self._overridable = [_input(*pair) for pair in graph.inputs.items() if pair[0] in graph.constants]
            threads = options.intra_op_num_threads if options.intra_op_num_threads > 0 else None
            self._session = session.InferenceSession(graph, threads=threads, strict=is_strict(options))
        except Error as error:
            raise _load_error(error) from error.__cause__
        axes = {dim for x in self._inputs_meta for dim in x.shape}
        self._outputs_meta = [_output(x, graph.outputs[x.name], axes) for x in self._session.get_outputs()]
        self._required = {x.name for x in self._inputs_meta if not x.type.startswith("optional")}
        self._model_meta = _metadata(graph)

    def get_inputs(self) -> list[NodeArg]:
        return self._inputs_meta

    def get_outputs(self) -> list[NodeArg]:
        return self._outputs_meta

    def get_overridable_initializers(self) -> list[NodeArg]:
        return self._overridable

    def get_modelmeta(self) -> ModelMetadata:
        return self._model_meta

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> list[str]:
        return [CPU]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {CPU: {}}

    def set_providers(self, providers: Providers = None, provider_options: ProviderOptions = None) -> None:
        check_providers(providers, provider_options)

    def disable_fallback(self) -> None:
        """There is no second provider to fall back to."""

    enable_fallback = disable_fallback

    def end_profiling(self) -> str:
        if self._sess_options.enable_profiling:
            refuse("end_profiling", "`nputwin profile` writes a trace")
        return ""

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[Any]:
        self._require_inputs(input_feed)
        return self._run(output_names, {name: unwrapped(x) for name, x in input_feed.items()}, run_options)

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return list(map(OrtValue, self.run(output_names, input_dict_ort_values, run_options)))

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], None],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Another thread calls `callback(results, user_data, message)`. The message is empty unless the run failed."""
        self._require_inputs(input_feed)
        feed = dict(input_feed)

        def work() -> None:
            try:
                results, message = self.run(output_names, feed, run_options), ""
            except Exception as error:  # the caller waits for its callback, whatever went wrong
                results, message = [], str(error) or repr(error)
            callback(results, user_data, message)

        threading.Thread(target=work).start()

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        if iobinding._session is not self:
            raise ValueError("the IOBinding belongs to another session")
        if not iobinding._buffers:
            raise RuntimeError("the IOBinding has no output bound")
        names = list(iobinding._buffers)
        out = {name: buffer for name, buffer in iobinding._buffers.items() if buffer is not None}
        try:
            results = self._run(names, iobinding._inputs, run_options, out)
        except Error as error:
            raise RuntimeError(str(error)) from error  # ONNX Runtime has one class for all failures here
        iobinding._results.update(zip(names, results, strict=True))

    def _require_inputs(self, feed: Mapping[str, Any]) -> None:
        if not self._required <= feed.keys():
            missing = sorted(self._required - feed.keys())
            raise ValueError(f"the required inputs {missing} are missing from the input feed {list(feed)}")

    def _run(
        self, names: Sequence[str] | None, feed: dict[str, Any], options: RunOptions | None, out: Any = None
    ) -> list[Any]:
        if options is not None and options.terminate:
            raise errors.Fail("the run was not started, because the terminate flag of its options is set")
        try:
            return self._session.run(names, feed, out=out)
        except Error as error:
            raise (errors.InvalidArgument if isinstance(error, InvalidInput) else errors.Fail)(
                str(error)
            ) from error.__cause__
