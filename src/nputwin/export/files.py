"""Writing a model to disk, whole or not at all."""

import os
import tempfile
from pathlib import Path

import onnx
from onnx.external_data_helper import set_external_data

from nputwin.errors import InvalidInput, Unsupported

_MOST_WEIGHT_BYTES = onnx.checker.MAXIMUM_PROTOBUF - (64 << 20)
"""What one file can hold, less room for the nodes."""

_LEAST_EXTERNAL_BYTES = 1024
_ALIGNMENT_BYTES = 4096


def save_model(model: onnx.ModelProto, path: str | os.PathLike[str]) -> list[Path]:
    """Write a model that passes ONNX's checker, and return its files.

    Weights too large for one file are moved out of `model`, into a second file with `.data` added to the name.
    """
    path = Path(path)
    try:
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".partial-") as staging:
            names = [path.name or "."]
            if sum(len(tensor.raw_data) for tensor in model.graph.initializer) > _MOST_WEIGHT_BYTES:
                names.insert(0, f"{path.name}.data")
                _move_weights(model, Path(staging, names[0]))
            Path(staging, names[-1]).write_bytes(model.SerializeToString())
            onnx.checker.check_model(Path(staging, names[-1]), full_check=True)
            for name in names:
                os.replace(Path(staging, name), path.parent / name)
    except OSError as error:
        raise InvalidInput(f"{path}: the model cannot be written there: {error.strerror}") from None
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise Unsupported(f"{path}: not written, since ONNX's checker refuses it: {str(error).strip()}") from None
    return [path.parent / name for name in reversed(names)]


def _move_weights(model: onnx.ModelProto, path: Path) -> None:
    with path.open("wb") as file:
        for tensor in model.graph.initializer:
            if len(data := tensor.raw_data) >= _LEAST_EXTERNAL_BYTES:
                offset = file.seek(-file.tell() % _ALIGNMENT_BYTES, os.SEEK_CUR)
                set_external_data(tensor, path.name, offset, file.write(data))
                tensor.ClearField("raw_data")
