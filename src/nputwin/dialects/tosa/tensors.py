"""TOSA's element types: how each is held in arrays and stored in a file."""

import math
from typing import NamedTuple

import numpy as np

from nputwin.errors import InvalidModel
from nputwin.formats import dtypes
from nputwin.formats.dtypes import Array, DType

HELD_AS = {
    "BOOL": dtypes.bool_,
    "INT4": dtypes.int8,
    "INT8": dtypes.int8,
    "INT16": dtypes.int16,
    "INT32": dtypes.int32,
    "INT48": dtypes.int64,
    "SHAPE": dtypes.int64,
    "FP8E4M3": dtypes.float8_e4m3fn,
    "FP8E5M2": dtypes.float8_e5m2,
    "FP16": dtypes.float16,
    "BF16": dtypes.bfloat16,
    "FP32": dtypes.float32,
}


class Declared(NamedTuple):
    """A tensor's type as the file gives it."""

    element: str
    shape: tuple[int, ...]

    @property
    def dtype(self) -> DType:
        return HELD_AS[self.element]

    @property
    def bits(self) -> int:
        return {"INT4": 4, "INT48": 48}.get(self.element, self.dtype.bits)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def size_bytes(self) -> int:
        return -(-self.size * self.bits // 8)

    def __str__(self) -> str:
        return f"{self.element}{list(self.shape)}"


def unpack(data: bytes | memoryview, declared: Declared, role: str) -> Array:
    """Stored bytes as an array, which is a view of them if it can be.

    As in Arm's model, bytes past the declared size are not read. Writers pad, and ExecuTorch stores a weight zero point
    for each channel in a constant of shape [1].
    """
    needed = declared.size_bytes
    if len(data) < needed:
        raise InvalidModel(f"{role} is {declared}, which takes {needed} bytes, but {len(data)} are stored")
    stored = np.frombuffer(data, np.int8, needed)
    if declared.element == "INT4":
        array = np.stack([stored << 4, stored], 1).reshape(-1)[: declared.size] >> 4
    elif declared.element == "INT48":
        array = np.pad(stored.reshape(-1, 6), ((0, 0), (2, 0))).view("<i8") >> 16
    else:
        array = stored != 0 if declared.element == "BOOL" else stored.view(declared.dtype.numpy)
    return array.reshape(declared.shape)
