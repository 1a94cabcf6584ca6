"""Tensors in GPU memory, which come and go through DLPack."""

import ctypes
from typing import Any

import numpy as np

from nputwin.errors import LimitExceeded
from nputwin.formats import dtypes
from nputwin.formats.dtypes import Array, DType
from nputwin.runtime.cuda.device import import_cupy

_UNSIGNED = 1
_NARROW_CODES = {
    dtypes.bfloat16: 4, dtypes.float8_e4m3fn: 10, dtypes.float8_e4m3fnuz: 11, dtypes.float8_e5m2: 12,
    dtypes.float8_e5m2fnuz: 13, dtypes.float8_e8m0fnu: 14,
}  # fmt: skip
"""DLPack's type codes for formats that CuPy lacks. CuPy sees them as unsigned integers."""
_NARROW_TYPES = {code: dtype for dtype, code in _NARROW_CODES.items()}

_capsule_contents = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _type_code(capsule: object) -> ctypes.c_uint8:
    """A DLTensor's type code, which follows its address, its device and its rank."""
    return ctypes.c_uint8.from_address(_capsule_contents(capsule, b"dltensor") + 20)


def storage_of(dtype: DType) -> np.dtype[Any]:
    return (dtypes.unsigned_like(dtype) if dtype.is_narrow and dtype is not dtypes.float16 else dtype).numpy


def allocate(shape: tuple[int, ...], storage: Any) -> Any:
    cupy = import_cupy()
    try:
        return cupy.empty(shape, storage)
    except (MemoryError, OverflowError, ValueError):
        needed, (free, total) = np.prod(shape, dtype=object) * np.dtype(storage).itemsize, cupy.cuda.Device().mem_info
        raise LimitExceeded(
            f"{needed:,} more bytes of GPU memory are needed, and {free:,} of {total:,} are free"
        ) from None


class DeviceArray:
    """A tensor on a GPU. Hand it to any library's `from_dlpack`, or to `numpy.asarray` for a copy on the host."""

    def __init__(self, memory: Any, dtype: np.dtype[Any]) -> None:
        self._memory, self.dtype, self.shape = memory, dtype, memory.shape
        self.ndim, self.size = memory.ndim, memory.size

    def __repr__(self) -> str:
        return f"<{self.dtype}{list(self.shape)} on cuda:{self._memory.device.id}>"

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._memory.__dlpack_device__()

    def __dlpack__(self, *, stream: int | None = None, **options: Any) -> object:
        capsule = self._memory.__dlpack__(stream=stream, **options | {"max_version": None})
        if code := _NARROW_CODES.get(dtypes.as_dtype(self.dtype)):
            _type_code(capsule).value = code
        return capsule

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self._memory.get().view(self.dtype), dtype)

    def __setitem__(self, key: Any, source: Any) -> None:
        self._memory[key] = to_device(source)._memory

    def copy(self) -> "DeviceArray":
        copied = DeviceArray(allocate(self.shape, self._memory.dtype), self.dtype)
        copied[...] = self
        return copied


class _Capsule:
    def __init__(self, capsule: object, device: tuple[int, int]) -> None:
        self._capsule, self._device = capsule, device

    def __dlpack__(self, **options: Any) -> object:
        return self._capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._device


def from_dlpack(item: Any) -> DeviceArray:
    """Share a tensor's memory. Its owner orders its pending work before that of CuPy's current stream."""
    if isinstance(item, DeviceArray):
        return item
    cupy = import_cupy()
    item = item.detach() if getattr(item, "requires_grad", False) else item
    capsule = item.__dlpack__(stream=cupy.cuda.get_current_stream().ptr or 1)
    code = _type_code(capsule)
    if narrow := _NARROW_TYPES.get(code.value):
        code.value = _UNSIGNED
    memory = cupy.from_dlpack(_Capsule(capsule, item.__dlpack_device__()))
    return DeviceArray(memory, narrow.numpy if narrow else memory.dtype)


def to_device(array: Any) -> DeviceArray:
    if isinstance(array, DeviceArray):
        return array
    memory = allocate(array.shape, storage_of(dtypes.as_dtype(array.dtype)))
    memory.set(np.asarray(array, order="C").view(memory.dtype))
    return DeviceArray(memory, array.dtype)


def overlap(a: object, b: object) -> bool:
    both = isinstance(a, DeviceArray) and isinstance(b, DeviceArray)
    return both and bool(import_cupy().may_share_memory(a._memory, b._memory))  # type: ignore[attr-defined]
