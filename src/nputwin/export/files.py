"""Writing a model to disk, whole or not at all."""

import errno
import os
from functools import partial
from pathlib import Path
from typing import BinaryIO

import onnx
from onnx.external_data_helper import set_external_data

from nputwin.errors import InvalidInput, Unsupported
from nputwin.files import create, staging_in

_MOST_WEIGHT_BYTES = onnx.checker.MAXIMUM_PROTOBUF - (64 << 20)
"""What one file can hold, less room for the nodes."""

_LEAST_EXTERNAL_BYTES = 1024
_ALIGNMENT_BYTES = 4096


def save_model(model: onnx.ModelProto, path: str | os.PathLike[str], is_standard: bool = True) -> list[Path]:
    """Write a model, and return its files. A standard one must pass ONNX's checker.

    Weights too large for one file are moved out of `model`, into a second file with `.data` added to the name.
    """
    path = Path(path)
    if path.is_dir() or not path.parent.is_dir():
        cause = os.strerror(errno.EISDIR if path.is_dir() else errno.ENOENT)
        raise InvalidInput(f"{path}: the model cannot be written there: {cause}")
    is_large = sum(len(tensor.raw_data) for tensor in model.graph.initializer) > _MOST_WEIGHT_BYTES
    names = [*[f"{path.name}.data"] * is_large, path.name]
    try:
        with staging_in(path.parent, repr(path.name)) as staging:
            create_model(model, staging / path.name, is_large)
            if is_standard:
                onnx.checker.check_model(staging / path.name, full_check=True)
            for name in names:
                os.replace(staging / name, path.parent / name)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise Unsupported(f"{path}: not written, since ONNX's checker refuses it: {str(error).strip()}") from None
    return [path.parent / name for name in reversed(names)]


def create_model(model: onnx.ModelProto, path: Path, is_large: bool) -> None:
    """In a staging folder. A large model's weights are moved to a second file, with `.data` added to the name."""
    if is_large:
        create(path.with_name(name := f"{path.name}.data"), partial(_move_weights, model, name))
    create(path, model.SerializeToString())


def _move_weights(model: onnx.ModelProto, location: str, file: BinaryIO) -> None:
    for tensor in model.graph.initializer:
        if len(data := tensor.raw_data) >= _LEAST_EXTERNAL_BYTES:
            offset = file.seek(-file.tell() % _ALIGNMENT_BYTES, os.SEEK_CUR)
            set_external_data(tensor, location, offset, file.write(data))
            tensor.ClearField("raw_data")
