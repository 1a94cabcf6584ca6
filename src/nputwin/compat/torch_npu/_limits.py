"""Telling the user of a call that nputwin computes but that a device would refuse or compute otherwise."""

import os
import sys
import warnings
from pathlib import Path
from typing import Any

import torch

import nputwin
from nputwin.dialects.ascend.device.auditing import audit
from nputwin.dialects.ascend.device.limits import LIMITS
from nputwin.dialects.registry import resolve
from nputwin.errors import InvalidInput
from nputwin.formats.dtypes import Array, as_dtype
from nputwin.graph.source import SourceNode
from nputwin.graph.types import PartialType

_LIBRARIES = tuple(f"{Path(str(package.__file__)).parent}{os.sep}" for package in (nputwin, torch))
_reported: set[tuple[str, str, int]] = set()


class DeviceLimitWarning(RuntimeWarning):
    """A call breaks a limit that Ascend's manuals state."""


def device_name() -> str:
    return os.environ.get("NPUTWIN_NPU_NAME") or "Ascend910B4"


def report_limit(rule: str, found: str = "") -> None:
    """Warn once for each rule and line of the user's, or raise if NPUTWIN_DEVICE_LIMITS is "error"."""
    action = os.environ.get("NPUTWIN_DEVICE_LIMITS") or "warn"
    if action not in ("warn", "error", "ignore"):
        raise InvalidInput(f"NPUTWIN_DEVICE_LIMITS must be warn, error or ignore, not {action!r}")
    warning = DeviceLimitWarning(f"{rule} ({found})" if found else rule)
    if action == "error":
        raise warning
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_code.co_filename.startswith(_LIBRARIES):
        frame, level = frame.f_back, level + 1
    if action == "warn" and (key := (rule, frame.f_code.co_filename, frame.f_lineno)) not in _reported:
        warnings.warn(warning, stacklevel=level)
        _reported.add(key)  # only now, so that a filter which makes it an error does so every time


def check_limits(caller: str, op_type: str, inputs: dict[str, Array | None], attributes: dict[str, Any]) -> None:
    if op_type not in LIMITS:
        return
    types = {name: PartialType(as_dtype(x.dtype), x.shape) for name, x in inputs.items() if x is not None}
    node = SourceNode("npu", op_type, tuple(name if name in types else "" for name in inputs), ("y",), attributes)
    chip = "950" if "950" in device_name() else "A2"
    for finding in audit(resolve([node]), types, {}):
        is_about_files = "ONNX plug-in" in finding.limit
        if not is_about_files and (finding.chips == "all" or chip in finding.chips):
            report_limit(f"{caller}: on {device_name()}, {finding.limit}", finding.found)
