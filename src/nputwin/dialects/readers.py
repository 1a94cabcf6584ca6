"""Reading a model with the reader for its format."""

import contextlib
import os
from typing import TYPE_CHECKING

import numpy as np

from nputwin.errors import Error, InvalidInput, InvalidModel
from nputwin.graph.limits import require_memory, within_resources
from nputwin.graph.source import SourceGraph

if TYPE_CHECKING:
    from nputwin.dialects.tosa.reader import TosaGraph
    from nputwin.dialects.tosa.rules import Mode


def read_model(model: object) -> SourceGraph:
    if isinstance(model, SourceGraph):  # a front door has read it already
        return model
    if _is_tosa(model):
        from nputwin.dialects.tosa.rules import Mode

        return read_tosa_model(model, Mode())
    from nputwin.dialects.onnx.reader import read_onnx  # onnx is slow to import

    try:
        return read_onnx(model)
    except InvalidModel:
        from nputwin.dialects.foreign import file_type

        known = file_type(model) if isinstance(model, str | os.PathLike) else None
        if known is None or ".onnx" in known.suffixes:
            raise
        advice = f"; {known.for_model}" if known.for_model else ""
        raise InvalidModel(f"{model}: is not an ONNX or TOSA model, but {known.description}{advice}") from None


def _is_tosa(model: object) -> bool:
    """By its suffix, or by the identifier that follows a flatbuffer's first offset."""
    if isinstance(model, str | os.PathLike):
        if os.fspath(model).lower().endswith(".tosa"):
            return True
        if os.path.isfile(model):  # a pipe can be read only once
            with contextlib.suppress(OSError), open(model, "rb") as file:
                model = file.read(8)
    return isinstance(model, bytes | bytearray | memoryview) and model[4:8] == b"TOSA"


def read_tosa_model(model: object, mode: "Mode") -> "TosaGraph":
    """`model` is a flatbuffer's path or bytes, or the path of its JSON form."""
    from nputwin.dialects.tosa.reader import read_tosa

    if isinstance(model, bytes | bytearray | memoryview):
        with within_resources():
            return read_tosa(memoryview(bytes(model)), mode)
    if not isinstance(model, str | os.PathLike):
        raise InvalidInput(f"the graph must be a path or bytes, not {type(model).__name__}")
    origin = os.fspath(model)
    try:
        require_memory(os.path.getsize(origin), "the file needs")
        with within_resources():
            graph = read_tosa(np.fromfile(origin, np.uint8).data.toreadonly(), mode, origin.lower().endswith(".json"))
    except OSError as error:
        raise InvalidInput(f"{origin}: cannot be read: {error.strerror}") from None
    except Error as error:
        raise error._at(origin) from None
    graph.origin = origin
    return graph
