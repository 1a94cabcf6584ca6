"""The arrays that an ONNX file stores: in itself, in files beside it, or as sparse tensors."""

import math
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnx
from onnx import external_data_helper, numpy_helper

from nputwin.dialects.onnx.schema import dtype_of
from nputwin.dialects.onnx.wire import read_bytes
from nputwin.errors import Error, InvalidModel
from nputwin.formats.dtypes import Array, DType
from nputwin.graph import limits


@dataclass
class Weights:
    path: Path | None = None
    """The model's file, if it has one."""
    taken: dict[bytes, Array] = field(default_factory=dict)
    """What `wire.parse` took out of the file."""
    locations: set[str] = field(default_factory=set)
    held_bytes: int = 0
    """So far. It can far exceed the files' size, since tensors may share a place in a file, or be sparse."""

    def dense(self, tensor: onnx.TensorProto) -> Array:
        with _reading(f"tensor {tensor.name!r}"):
            dtype, shape = dtype_of(tensor.data_type), list(tensor.dims)
            self._make_room(shape, dtype.itemsize)
            size = -(-math.prod(shape) * dtype.bits // 8)
            if external_data_helper.uses_external_data(tensor):
                data = self._external(tensor, size)
            elif self.taken and tensor.raw_data in self.taken:
                data = self.taken.pop(tensor.raw_data)
            else:
                return _with_plain_truth(numpy_helper.to_array(tensor))
            if data.size != size:
                raise InvalidModel(f"{dtype}{shape} takes {size:,} bytes, but it has {data.size:,}")
            return _with_plain_truth(_from_bytes(data, tensor, dtype))

    def _make_room(self, shape: Sequence[int], itemsize: int) -> None:
        if any(dim < 0 for dim in shape):
            raise InvalidModel(f"its shape {list(shape)} has a negative extent")
        limits.check_shape(shape)
        self.held_bytes += math.prod(shape) * itemsize
        limits.require_memory(self.held_bytes, "with those before it, it needs")

    def _external(self, tensor: onnx.TensorProto, size: int) -> Array:
        if self.path is None:
            raise InvalidModel("its data is in another file, so the model must be loaded by its path")
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location, offset = entries.get("location", ""), int(entries.get("offset", 0))
        with _inside_folder(self.path, location).open("rb") as file:
            end = file.seek(0, os.SEEK_END)
            length = int(entries.get("length", size))
            if length != size:
                raise InvalidModel(f"its type and shape take {size:,} bytes, but its length is {length:,}")
            if not 0 <= offset <= end - size:
                raise InvalidModel(f"it takes {size:,} bytes from offset {offset:,}, but {location!r} has {end:,}")
            file.seek(offset)
            self.locations.add(location)
            return read_bytes(file, size)

    def sparse(self, sparse: onnx.SparseTensorProto) -> Array:
        """As a dense array. An index is a position in the flattened tensor, or a row of coordinates."""
        values, indices, shape = self.dense(sparse.values), self.dense(sparse.indices), tuple(sparse.dims)
        with _reading(f"sparse tensor {sparse.values.name!r}"):
            self._make_room(shape, values.itemsize)
            dense = np.full(shape, "", object) if values.dtype == object else np.zeros(shape, values.dtype)
            if values.shape != indices.shape[:1]:
                raise ValueError(f"it has values of shape {list(values.shape)} and indices of {list(indices.shape)}")
            target, places = (dense.reshape(-1), [indices]) if indices.ndim == 1 else (dense, list(indices.T))
            dense.reshape(-1)[np.ravel_multi_index(places, target.shape)] = values
        return dense


@contextmanager
def _reading(tensor: str) -> Iterator[None]:
    try:
        yield
    except (InvalidModel, ValueError, TypeError, OSError) as error:
        raise InvalidModel(f"{tensor} cannot be read: {error}") from None
    except Error as error:
        raise error._at(tensor) from None


def _inside_folder(model: Path, location: str) -> Path:
    """The file at `location`, after links. A download cache links both a model and its data into one other folder."""
    target = Path(os.path.realpath(model.parent / location))
    folders = (os.path.realpath(model.parent), os.path.dirname(os.path.realpath(model)))
    if Path(location).anchor or not any(map(target.is_relative_to, folders)):
        raise InvalidModel(f"its location {location!r} is absolute or leads outside the model's folder")
    if not target.is_file():  # opening a pipe would wait for ever
        raise InvalidModel(f"its location {location!r} is not a file in the model's folder")
    return target


def _from_bytes(data: Array, tensor: onnx.TensorProto, dtype: DType) -> Array:
    if dtype.kind == "string" or tensor.HasField("segment"):
        raise InvalidModel("strings and segments cannot be stored as raw data")
    if dtype.bits < 8 or sys.byteorder == "big":
        packed = onnx.TensorProto(data_type=tensor.data_type, dims=tensor.dims, raw_data=data.tobytes())
        return numpy_helper.to_array(packed)
    data.flags.writeable = False
    return data.view(dtype.numpy).reshape(tensor.dims)


def _with_plain_truth(array: Array) -> Array:
    """Kernels take a bool to be 0 or 1, and a file may hold any byte."""
    if array.dtype == bool and array.view(np.uint8).max(initial=0) > 1:
        return array.view(np.uint8).astype(bool)
    return array
