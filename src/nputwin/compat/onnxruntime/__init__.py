"""ONNX Runtime's Python interface for inference on the CPU."""

from nputwin.compat.onnxruntime import capi
from nputwin.compat.onnxruntime._binding import IOBinding
from nputwin.compat.onnxruntime._options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from nputwin.compat.onnxruntime._providers import get_all_providers, get_available_providers, get_device
from nputwin.compat.onnxruntime._session import InferenceSession, ModelMetadata, NodeArg
from nputwin.compat.onnxruntime._values import OrtValue

__version__ = "1.32.0"  # The release whose interface this copies; callers choose their code paths by it.

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "capi",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "get_version_string",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_seed",
]


def get_version_string() -> str:
    return __version__


def set_seed(seed: int) -> None:
    raise capi.onnxruntime_pybind11_state.NotImplemented(
        "set_seed: nputwin cannot repeat ONNX Runtime's random numbers; give each random node a seed attribute"
    )


def _ignore(*arguments: object, **keywords: object) -> None:
    """nputwin has no log, no telemetry and no libraries of providers to load."""


set_default_logger_severity = set_default_logger_verbosity = _ignore
disable_telemetry_events = enable_telemetry_events = preload_dlls = _ignore
