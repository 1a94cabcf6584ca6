"""Reading a model with the reader for its format."""

import contextlib
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from nputwin.errors import Error, InvalidInput, InvalidModel
from nputwin.graph.limits import require_memory, within_resources
from nputwin.graph.source import SourceGraph

if TYPE_CHECKING:
    from nputwin.dialects.tosa.reader import TosaGraph
    from nputwin.dialects.tosa.rules import Mode


Read = TypeVar("Read")


@dataclass(frozen=True)
class ModelFile:
    """A path, with the choices that only a TFLite model has."""

    path: Any
    arithmetic: str | None = None
    signature: str | None = None

    def __fspath__(self) -> str:
        return os.fspath(self.path)

    __str__ = __fspath__


def _tosa(data: memoryview) -> SourceGraph:
    from nputwin.dialects.tosa.reader import read_tosa
    from nputwin.dialects.tosa.rules import Mode

    return read_tosa(data, Mode())


def _tflite(data: memoryview, **choices: str | None) -> SourceGraph:
    from nputwin.dialects.tflite.reader import read_tflite

    return read_tflite(data, **choices)


def _mindspore(data: memoryview) -> SourceGraph:
    from nputwin.dialects.mindspore.reader import read_mindspore

    return read_mindspore(data)


class _Format(NamedTuple):
    identifier: bytes
    """What follows a FlatBuffer's first offset."""
    suffix: str
    read: Callable[..., SourceGraph]


_FORMATS = (_Format(b"TOSA", ".tosa", _tosa), _Format(b"TFL3", ".tflite", _tflite), _Format(b"MSL2", ".ms", _mindspore))
"""Any other file is taken for ONNX, which has no identifier. Each reader is imported when it is needed."""
SUFFIXES = (".onnx", *(each.suffix for each in _FORMATS))


def read_model(model: object) -> SourceGraph:
    if isinstance(model, SourceGraph):  # a front door has read it already
        return model
    choices = {}
    if isinstance(model, ModelFile):
        choices = {name: x for name in ("arithmetic", "signature") if (x := getattr(model, name)) is not None}
        model = model.path
    found = _format_of(model)
    if choices and (found is None or found.read is not _tflite):
        raise InvalidInput(f"{next(iter(choices))} is a choice for a TFLite model, and this model is none")
    if found is not None:
        return read_bytes_of(model, partial(found.read, **choices))
    from nputwin.dialects.onnx.reader import read_onnx  # onnx is slow to import

    try:
        return read_onnx(model)
    except InvalidModel:
        from nputwin.dialects.foreign import file_type

        known = file_type(model) if isinstance(model, str | os.PathLike) else None
        if known is None or ".onnx" in known.suffixes:
            raise
        advice = f"; {known.for_model}" if known.for_model else ""
        raise InvalidModel(
            f"{model}: is not an ONNX, TOSA, TFLite or MindSpore Lite model, but {known.description}{advice}"
        ) from None


def _format_of(model: object) -> _Format | None:
    """By its content, or else by its suffix, so that a damaged file is refused by its own reader."""
    start, name = model, ""
    if isinstance(model, str | os.PathLike):
        name = os.fspath(model).lower()
        if os.path.isfile(model):  # a pipe can be read only once
            with contextlib.suppress(OSError), open(model, "rb") as file:
                start = file.read(8)
    identifier = bytes(start[4:8]) if isinstance(start, bytes | bytearray | memoryview) else b""
    by_suffix = next((each for each in _FORMATS if name.endswith(each.suffix)), None)
    return next((each for each in _FORMATS if each.identifier == identifier), by_suffix)


def read_bytes_of(model: object, read: Callable[[memoryview], Read]) -> Read:
    """`model` is a path or bytes. An error names the file, and so does the result's `origin`."""
    if isinstance(model, bytes | bytearray | memoryview):
        with within_resources():
            return read(memoryview(bytes(model)))
    if not isinstance(model, str | os.PathLike):
        raise InvalidInput(f"the model must be a path or bytes, not {type(model).__name__}")
    origin = os.fspath(model)
    try:
        require_memory(os.path.getsize(origin), "the file needs")
        with within_resources():
            result = read(np.fromfile(origin, np.uint8).data.toreadonly())
    except OSError as error:
        raise InvalidInput(f"{origin}: cannot be read: {error.strerror}") from None
    except Error as error:
        raise error._at(origin) from None
    setattr(result, "origin", origin)  # noqa: B010
    return result


def read_tosa_model(model: object, mode: "Mode") -> "TosaGraph":
    """`model` is a flatbuffer's path or bytes, or the path of its JSON form."""
    from nputwin.dialects.tosa.reader import read_tosa

    is_json = isinstance(model, str | os.PathLike) and os.fspath(model).lower().endswith(".json")
    return read_bytes_of(model, lambda data: read_tosa(data, mode, is_json))
