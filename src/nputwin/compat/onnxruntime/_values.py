"""`OrtValue`, and arrays over a caller's memory."""

import ctypes
import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from onnx.helper import np_dtype_to_tensor_dtype

from nputwin.dialects.onnx.schema import dtype_of
from nputwin.formats.dtypes import Array, as_dtype
from nputwin.graph.types import type_name
from nputwin.runtime.arrays import as_array


def require_cpu(device_type: str) -> None:
    if device_type.lower() != "cpu":
        raise RuntimeError(f"the device must be 'cpu', not {device_type!r}: the stand-in has only the CPU provider")


def _element_type(element_type: Any) -> np.dtype[Any]:
    """From a NumPy type, or from the number of an ONNX one."""
    dtype = dtype_of(element_type) if isinstance(element_type, int) else as_dtype(np.dtype(element_type))
    if dtype.numpy.hasobject or (dtype.bits < 8 and dtype.numpy.kind != "b"):
        raise RuntimeError(f"raw memory cannot be read as {type_name(dtype)}; pass an array")
    return dtype.numpy


def array_at(address: int, element_type: Any, shape: Sequence[int]) -> Array:
    """An array over memory that the caller owns and keeps alive."""
    dtype, shape = _element_type(element_type), tuple(map(int, shape))
    if min(shape, default=1) <= 0:
        return np.empty(shape, dtype)  # which refuses a negative extent
    if not address:
        raise RuntimeError("buffer_ptr is null")
    memory = (ctypes.c_byte * (math.prod(shape) * dtype.itemsize)).from_address(address)
    return np.frombuffer(memoryview(memory), dtype).reshape(shape)


class OrtValue:
    """A tensor, a sequence of tensors or an empty optional. It shares the memory of the array that it is made from."""

    def __init__(self, value: Any) -> None:
        self._value = value

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, /, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> Self:
        require_cpu(device_type)
        return cls(np.asarray(as_array(numpy_obj, "the array"), order="C"))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Array, /, onnx_element_type: int) -> Self:
        """The array's bits as another type of the same size, such as uint16 as bfloat16."""
        dtype = _element_type(onnx_element_type)
        if dtype.itemsize != data.itemsize:
            raise RuntimeError(f"an array of {data.dtype} cannot hold {dtype}, whose size differs")
        return cls(np.asarray(data, order="C").view(dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> Self:
        require_cpu(device_type)
        return cls(np.zeros(shape, _element_type(element_type)))

    @classmethod
    def from_dlpack(cls, data: Any, /) -> Self:
        return cls.ortvalue_from_numpy(data)

    def numpy(self) -> Array:
        if not self.is_tensor():
            raise RuntimeError("this OrtValue is not a tensor")
        return self._value

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.numpy().__dlpack_device__()

    def data_ptr(self) -> int:
        return self.numpy().ctypes.data if self.numpy().size else 0

    def device_name(self) -> str:
        return "cpu"

    def shape(self) -> list[int]:
        return list(self.numpy().shape)

    def data_type(self) -> str:
        if self.is_tensor_sequence() and self._value:
            return type_name(as_dtype(self._value[0].dtype), ("sequence",))
        return type_name(as_dtype(self.numpy().dtype))

    def element_type(self) -> int:
        return np_dtype_to_tensor_dtype(self.numpy().dtype)

    def tensor_size_in_bytes(self) -> int:
        return self.numpy().nbytes

    def has_value(self) -> bool:
        return self._value is not None

    def is_tensor(self) -> bool:
        return isinstance(self._value, np.ndarray)

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._value, list)

    def is_sparse_tensor(self) -> bool:
        return False

    def update_inplace(self, data: "Array | OrtValue") -> None:
        target, source = self.numpy(), np.asarray(data)
        if (source.dtype, source.size) != (target.dtype, target.size):
            raise RuntimeError(f"the data must be {target.size} of {target.dtype}, not {source.size} of {source.dtype}")
        target[...] = source.reshape(target.shape)


def unwrapped(item: Any) -> Any:
    return item._value if isinstance(item, OrtValue) else item
