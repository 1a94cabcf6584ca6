"""Finding the path of the PyTorch module that a node came from, in what each exporter records."""

import json
import re
from collections.abc import Iterable
from typing import Any

_SCOPES = "pkg.torch.onnx.name_scopes"
_INNERMOST = re.compile(r"'([^']*)', '[^']*'\]$")
"""The scopes are a Python list of the enclosing modules, whose last item is the node's own name."""


def of_onnx_node(name: str, metadata: Iterable[Any]) -> str:
    """Dynamo's exporter writes the path in the node's metadata, and TorchScript's in its name."""
    for entry in metadata or ():  # protobuf is slow to find that a list is empty
        if entry.key == _SCOPES and isinstance(entry.value, str):
            match = _INNERMOST.search(entry.value, max(len(entry.value) - 1024, 0))
            return match[1] if match else ""
    if not name.startswith("/"):
        return ""
    path: list[str] = []
    for scope in name.split("/")[1:-1]:
        if path and scope.startswith(f"{path[-1]}."):  # a Sequential's child repeats its name: /layer1/layer1.0/
            path.pop()
        path.append(scope)
    return ".".join(path)


def of_tosa_location(text: str) -> str:
    """ExecuTorch writes its debug information there as JSON. Other tools' locations name no module."""
    try:
        *_, (path, _) = json.loads(text)["torch_info"]["nn_module_stack"].values()
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return ""
    return path if isinstance(path, str) else ""
