"""Peers at their best settings. Each library is imported when it is asked for, so that a process holds only its own."""

import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

Feed = Mapping[str, np.ndarray]
Contestant = Callable[[], Sequence[np.ndarray]]

ONNX_RUNTIME, OPENVINO, PYTORCH = "ONNX Runtime", "OpenVINO", "PyTorch"


def onnx_runtime(model: str | Path | bytes, threads: int, exact: bool = False, extents: Mapping[str, int] = {}) -> Any:
    """Unless `exact` is set, its int8 products saturate on x86 without VNNI. `extents` fixes named dimensions."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    options.add_session_config_entry("session.x64quantprecision", str(int(exact)))
    for name, extent in extents.items():
        options.add_free_dimension_override_by_name(name, extent)
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def named_extents(session: Any, feed: Feed) -> dict[str, int]:
    """The value that the feed gives to each of the model's named dimensions, unless it gives several."""
    inputs = [x for x in session.get_inputs() if x.name in feed and x.shape]
    pairs = {pair for x in inputs for pair in zip(x.shape, feed[x.name].shape, strict=True) if isinstance(pair[0], str)}
    return {dim: extent for dim, extent in pairs if sum(other == dim for other, _ in pairs) == 1}


def in_openvino(path: Path, feed: Feed, threads: int) -> Contestant:
    """Held to float32, compiled for the feed's shapes alone, and copying neither inputs nor outputs."""
    # Importing its converter would report to Intel. Nothing here needs the converter, or the package that reports.
    sys.modules["openvino_telemetry"] = sys.modules["openvino.tools.ovc"] = None
    import openvino

    core = openvino.Core()
    model = core.read_model(path)
    model.reshape({name: array.shape for name, array in feed.items()})
    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads}
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return lambda: request.infer(feed, share_inputs=True, share_outputs=True).to_tuple()


def in_torch(module: Any, feed: Feed, threads: int) -> Contestant:
    """Eager, in inference mode, with images and filters channels-last."""
    import torch

    torch.set_num_threads(threads)
    inputs = {name: torch.from_numpy(array) for name, array in feed.items()}
    if "image" in inputs:
        module.to(memory_format=torch.channels_last)
        inputs["image"] = inputs["image"].contiguous(memory_format=torch.channels_last)

    @torch.inference_mode()
    def run() -> list[np.ndarray]:
        outputs = module(*inputs.values())
        return [x.numpy() for x in (outputs if isinstance(outputs, tuple) else [outputs])]

    return run
