"""Options of sessions and runs. One that cannot change results is ignored; any other is honoured or refused."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NoReturn

import numpy as np

from nputwin.compat.onnxruntime._values import OrtValue
from nputwin.compat.onnxruntime.capi import onnxruntime_pybind11_state as errors
from nputwin.formats.dtypes import Array
from nputwin.graph.source import SourceGraph

# Configuration keys about threads, memory, logs, checks, the choice between equal kernels, and other providers.
_HARMLESS_KEY = re.compile(
    r"spin|thread|dynamic_block_base|prepack|allocator|arena|mem_pattern|bytes_|_directly|\.log_|record_"
    r"|strict_shape|released_opsets|function_inlining|x64quantprecision|qdqisint8allowed|kleidiai|nchwc"
    r"|disable_specified_optimizers|disable_double_qdq_remover|^ep\.(?!context_enable|cpu\.)"
)
_OWN_KEY = re.compile(r"(session|optimization|mlas|ep)\.")  # ONNX Runtime reads no others.
_NO_QDQ_FUSION = "session.disable_quant_qdq"


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


def refuse(option: str, reason: str) -> NoReturn:
    raise errors.NotImplemented(f"nputwin's stand-in for ONNX Runtime does not support {option}: {reason}")


def _entry(entries: dict[str, str], key: str) -> str:
    if key not in entries:
        raise RuntimeError(f"the options have no configuration with the key {key!r}")
    return entries[key]


@dataclass(slots=True, eq=False)
class RunOptions:
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    only_execute_path_to_fetches: bool = False
    terminate: bool = False
    _entries: dict[str, str] = field(default_factory=dict, repr=False)

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def add_active_adapter(self, adapter: object) -> None:
        refuse("add_active_adapter", "feed the adapter's weights as inputs")


@dataclass(slots=True, eq=False)
class SessionOptions:
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    inter_op_num_threads: int = 0
    intra_op_num_threads: int = 0
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    optimized_model_filepath: str = ""
    profile_file_prefix: str = "onnxruntime_profile_"
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    _entries: dict[str, str] = field(default_factory=dict, repr=False)
    _extents: dict[str, int] = field(default_factory=dict, repr=False)
    _initializers: dict[str, Array] = field(default_factory=dict, repr=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def add_free_dimension_override_by_name(self, name: str, value: int) -> None:
        self._extents[name] = int(value)

    def add_initializer(self, name: str, value: OrtValue) -> None:
        self._initializers[name] = value.numpy()

    def add_free_dimension_override_by_denotation(self, denotation: str, value: int) -> None:
        refuse("add_free_dimension_override_by_denotation", "use add_free_dimension_override_by_name")

    def add_external_initializers(self, names: Sequence[str], values: Sequence[OrtValue]) -> None:
        refuse("add_external_initializers", "load the model by its path, with its data files beside it")

    def add_external_initializers_from_files_in_memory(self, *files: object) -> None:
        refuse("add_external_initializers_from_files_in_memory", "load the model by its path")

    def register_custom_ops_library(self, path: str) -> None:
        refuse("register_custom_ops_library", "define the operators with nputwin.custom_op")

    def has_providers(self) -> bool:
        return False


def check_options(options: SessionOptions) -> None:
    if options.optimized_model_filepath:
        refuse("optimized_model_filepath", "nputwin's optimised form of a model is not an ONNX file")
    for key, value in options._entries.items():
        is_default = value in ("", "0") or (key, value) == ("session.load_model_format", "ONNX")
        if _OWN_KEY.match(key) and not is_default and key != _NO_QDQ_FUSION and not _HARMLESS_KEY.search(key):
            refuse(f"the configuration {key}={value}", "it may change results")


def is_strict(options: SessionOptions) -> bool:
    """Whether the caller has asked for the model's own arithmetic, node by node."""
    is_unoptimised = options.graph_optimization_level == GraphOptimizationLevel.ORT_DISABLE_ALL
    return is_unoptimised or options._entries.get(_NO_QDQ_FUSION) == "1"


def apply_overrides(options: SessionOptions, graph: SourceGraph) -> None:
    """Fix the extents and replace the initializers that the options name. Names that the model lacks are ignored."""
    for name, declared in graph.inputs.items():
        if declared.shape is not None and options._extents:
            pairs = zip(declared.plain_shape or (), declared.shape, strict=True)
            shape = tuple(options._extents.get(label, dim) if isinstance(label, str) else dim for label, dim in pairs)
            graph.inputs[name] = declared._replace(shape=shape)
    for name, array in options._initializers.items():
        if (stored := graph.constants.get(name)) is not None:
            if (array.dtype, array.shape) != (stored.dtype, stored.shape):
                expected, found = (f"{x.dtype}{list(x.shape)}" for x in (stored, array))
                raise errors.InvalidArgument(f"add_initializer: {name!r} must be {expected}, not {found}")
            graph.constants[name] = np.array(array)
