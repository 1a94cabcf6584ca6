"""Tensors in GPU memory, which come and go through DLPack."""

import ctypes
import math
from functools import cache, cached_property
from typing import Any

import numpy as np

from nputwin.errors import LimitExceeded
from nputwin.formats import dtypes
from nputwin.formats.dtypes import Array, DType
from nputwin.runtime.cuda.device import import_cupy

_UNSIGNED = 1
_KINDS = {0: "int", 1: "uint", 2: "float", 5: "complex"}
_NARROW_CODES = {
    dtypes.bfloat16: 4, dtypes.float8_e4m3fn: 10, dtypes.float8_e4m3fnuz: 11, dtypes.float8_e5m2: 12,
    dtypes.float8_e5m2fnuz: 13, dtypes.float8_e8m0fnu: 14,
}  # fmt: skip
"""DLPack's type codes for formats that CuPy lacks. CuPy sees them as unsigned integers."""
_NARROW_TYPES = {code: dtype for dtype, code in _NARROW_CODES.items()}

_capsule_contents = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_uint64), ("device_type", ctypes.c_int32), ("device_number", ctypes.c_int32),
        ("rank", ctypes.c_int32), ("code", ctypes.c_uint8), ("bits", ctypes.c_uint8), ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)), ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("offset_bytes", ctypes.c_uint64),
    )  # fmt: skip


def _tensor_in(capsule: object) -> _DLTensor:
    return _DLTensor.from_address(_capsule_contents(capsule, b"dltensor"))


@cache
def _dtype_of(code: int, bits: int, lanes: int) -> np.dtype[Any]:
    dtype = _NARROW_TYPES.get(code) or dtypes.BY_NAME.get("bool" if code == 6 else f"{_KINDS.get(code)}{bits}")
    if dtype is None or lanes != 1 or bits != 8 * dtype.itemsize:
        raise ValueError(f"its DLPack type (code {code}, {lanes} × {bits} bits) is not supported")
    return dtype.numpy


def storage_of(dtype: DType) -> np.dtype[Any]:
    return (dtypes.unsigned_like(dtype) if dtype.is_narrow and dtype is not dtypes.float16 else dtype).numpy


def allocate(shape: tuple[int, ...], storage: Any) -> Any:
    cupy = import_cupy()
    try:
        return cupy.empty(shape, storage)
    except (MemoryError, OverflowError, ValueError):
        needed, (free, total) = math.prod(shape) * np.dtype(storage).itemsize, cupy.cuda.Device().mem_info
        raise LimitExceeded(
            f"{needed:,} more bytes of GPU memory are needed, and {free:,} of {total:,} are free"
        ) from None


def strided_view(address: int, dtype: DType, shape: tuple[int, ...], strides: tuple[int, ...]) -> Any:
    """CuPy's view of memory that the caller keeps alive. CuPy takes a negative stride only as a slice."""
    cupy, steps = import_cupy(), [stride * dtype.itemsize for stride in strides]
    if 0 in shape:
        return cupy.empty(shape, storage_of(dtype))
    reaches = [step * (extent - 1) for step, extent in zip(steps, shape, strict=True)]
    lowest, size = address + sum(min(reach, 0) for reach in reaches), sum(map(abs, reaches)) + dtype.itemsize
    memory = cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(lowest, size, None, cupy.cuda.Device().id), 0)
    forwards = cupy.ndarray(shape, storage_of(dtype), memory, tuple(map(abs, steps)))
    return forwards[(*(slice(None, None, -1 if step < 0 else 1) for step in steps), ...)]


class DeviceArray:
    """A tensor on a GPU. Hand it to any library's `from_dlpack`, or to `numpy.asarray` for a copy on the host."""

    def __init__(self, memory: Any, dtype: np.dtype[Any]) -> None:
        self._memory, self.dtype, self.shape = memory, dtype, memory.shape
        self._address, self._device_number, self._is_dense = (
            memory.data.ptr,
            memory.data.device_id,
            memory.flags.c_contiguous,
        )

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __repr__(self) -> str:
        return f"<{self.dtype}{list(self.shape)} on cuda:{self._device_number}>"

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._memory.__dlpack_device__()

    def __dlpack__(self, *, stream: int | None = None, **options: Any) -> object:
        capsule = self._memory.__dlpack__(stream=stream, **options | {"max_version": None})
        if code := _NARROW_CODES.get(dtypes.as_dtype(self.dtype)):
            _tensor_in(capsule).code = code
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


class _Borrowed(DeviceArray):
    """Another library's tensor. A kernel needs only its address, so CuPy's costlier view is made on demand."""

    def __init__(self, capsule: object) -> None:
        self._capsule, tensor = capsule, _tensor_in(capsule)
        self.dtype, self.shape = _dtype_of(tensor.code, tensor.bits, tensor.lanes), tuple(tensor.shape[: tensor.rank])
        self._address, self._device_number = tensor.data + tensor.offset_bytes, tensor.device_number
        self._is_dense, step = True, 1
        for extent, stride in zip(
            self.shape[::-1], tensor.strides[: tensor.rank][::-1] if tensor.strides else (), strict=False
        ):
            self._is_dense, step = self._is_dense and (stride == step or extent == 1), step * extent

    @cached_property
    def _memory(self) -> Any:
        tensor = _tensor_in(self._capsule)
        tensor.code = _UNSIGNED if tensor.code in _NARROW_TYPES else tensor.code
        return import_cupy().from_dlpack(_Capsule(self._capsule, (tensor.device_type, tensor.device_number)))


def from_dlpack(item: Any) -> DeviceArray:
    """Share a tensor's memory. Its owner orders its pending work before that of CuPy's current stream."""
    if isinstance(item, DeviceArray):
        return item
    item = item.detach() if getattr(item, "requires_grad", False) else item
    return _Borrowed(item.__dlpack__(stream=import_cupy().cuda.get_current_stream().ptr or 1))


def to_device(array: Any) -> DeviceArray:
    if isinstance(array, DeviceArray):
        return array
    memory = allocate(array.shape, storage_of(dtypes.as_dtype(array.dtype)))
    memory.set(np.asarray(array, order="C").view(memory.dtype))
    return DeviceArray(memory, array.dtype)


def overlap(a: object, b: object) -> bool:
    both = isinstance(a, DeviceArray) and isinstance(b, DeviceArray)
    return both and bool(import_cupy().may_share_memory(a._memory, b._memory))  # type: ignore[attr-defined]
