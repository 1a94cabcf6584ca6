"""The judgement of `nputwin compare`, as an assertion for tests."""

import os
import warnings
from collections.abc import Mapping
from typing import Any

from nputwin.compare import api
from nputwin.compare.interpreter import Stepper
from nputwin.compare.report import wording
from nputwin.dialects.plugins import load_plugins
from nputwin.dialects.readers import read_model

__all__ = ["assert_close"]


def assert_close(
    model: object,
    observed: Mapping[str, Any] | str | os.PathLike[str],
    inputs: Mapping[str, Any] | None = None,
    *,
    float_type: str | None = None,
) -> None:
    """Raise AssertionError, naming the first node at fault, unless rounding explains every observed tensor.

    `model` is a path, the bytes of a file, or an `onnx.ModelProto`. `observed` maps the model's names for its values
    to arrays, or is the path of a dump. The model's inputs come from `inputs`, or else from `observed`. `float_type`
    is "float16" or "bfloat16" if the device computed in that type, and the arrays hold its values widened.

    Bad input raises a `nputwin.Error`, and so does comparing nothing. Tensors that cannot be judged, or that match
    nothing in the model, give a warning.
    """
    __tracebackhide__ = True  # pytest then shows the caller's line
    load_plugins(())
    graph = read_model(model)
    graph.origin = graph.origin or "the model"
    result = api.judge(Stepper(graph), observed, {} if inputs is None else inputs, float_type)
    lines = [wording.headline(result)]
    if faults := result.faults:
        lines += wording.detail_lines(faults[0])
        lines += [f"Later faults: {wording.listed(map(wording.place_of, faults[1:]))}."] if faults[1:] else []
    verdict = "\n".join([*lines, *wording.summary(result)])
    if faults:
        raise AssertionError(verdict)
    if result.unmatched or any(row.verdict != "ok" for row in result.rows):
        warnings.warn(verdict, stacklevel=2)
