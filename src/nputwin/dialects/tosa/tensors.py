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
    "INT64": dtypes.int64,
    "SHAPE": dtypes.int64,
    "MXINT8": dtypes.int8,
    "FP4E2M1": dtypes.float4_e2m1fn,
    "FP6E2M3": dtypes.float6_e2m3fn,
    "FP6E3M2": dtypes.float6_e3m2fn,
    "FP8UE8M0": dtypes.float8_e8m0fnu,
    "FP8E4M3": dtypes.float8_e4m3fn,
    "FP8E5M2": dtypes.float8_e5m2,
    "FP16": dtypes.float16,
    "BF16": dtypes.bfloat16,
    "FP32": dtypes.float32,
}
MX_ELEMENTS = ("FP4E2M1", "FP6E2M3", "FP6E3M2", "FP8E4M3", "FP8E5M2", "MXINT8")
MXINT8_STEP = 2.0**-6
BLOCK = 32
"""So many elements along the last axis share a scale."""
UNKNOWN = -1
"""An extent that a run binds."""


class Declared(NamedTuple):
    """A tensor's type as the file gives it."""

    element: str
    shape: tuple[int, ...]
    is_scaled: bool = False
    """Whether it is block-scaled. A graph holds its scales as a second value, named by `scale_of`."""

    @property
    def dtype(self) -> DType:
        return HELD_AS[self.element]

    @property
    def is_real(self) -> bool:
        """Whether precise mode holds it as float64."""
        return self.dtype.is_float or self.element == "MXINT8"

    @property
    def bits(self) -> int:
        return {"INT4": 4, "INT48": 48}.get(self.element, self.dtype.bits)

    @property
    def extents(self) -> tuple[int | None, ...]:
        return tuple(None if extent == UNKNOWN else extent for extent in self.shape)

    @property
    def size(self) -> int:
        """An unknown extent counts as 1."""
        return abs(math.prod(self.shape))

    @property
    def size_bytes(self) -> int:
        return -(-self.size * self.bits // 8)

    @property
    def scales(self) -> "Declared":
        return Declared("FP8UE8M0", (*self.shape[:-1], self.shape[-1] // BLOCK))

    @property
    def type_name(self) -> str:
        return "BS32_" * self.is_scaled + self.element

    def may_be(self, other: "Declared") -> bool:
        """Whether a tensor can have both types."""
        pairs = zip(self.shape, other.shape, strict=False)
        is_alike = self.type_name == other.type_name and len(self.shape) == len(other.shape)
        return is_alike and all(a == b or UNKNOWN in (a, b) for a, b in pairs)

    def __str__(self) -> str:
        return f"{self.type_name}[{', '.join('?' if x is None else str(x) for x in self.extents)}]"


def scale_of(name: str) -> str:
    return f"{name}:scale"


def unpack(data: bytes | memoryview, declared: Declared, role: str) -> Array:
    """Stored bytes as an array, which is a view of them if it can be.

    As in Arm's model, bytes past the declared size are not read. Writers pad, and ExecuTorch stores a weight zero point
    for each channel in a constant of shape [1].
    """
    needed = declared.size_bytes
    if UNKNOWN in declared.shape:
        raise InvalidModel(f"{role} is {declared}, but stored data needs every extent")
    if len(data) < needed:
        raise InvalidModel(f"{role} is {declared}, which takes {needed} bytes, but {len(data)} are stored")
    stored = np.frombuffer(data, np.int8, needed)
    if declared.element == "INT4":
        array = np.stack([stored << 4, stored], 1).reshape(-1)[: declared.size] >> 4
    elif declared.element == "INT48":
        array = np.pad(stored.reshape(-1, 6), ((0, 0), (2, 0))).view("<i8") >> 16
    elif declared.bits < 8:
        array = _fields(stored.view(np.uint8), declared.bits)[: declared.size].view(declared.dtype.numpy)
    else:
        array = stored != 0 if declared.element == "BOOL" else stored.view(declared.dtype.numpy)
    return array.reshape(declared.shape)


def _fields(stored: Array, bits: int) -> Array:
    """The codes of FP4 or FP6, which lie in a stream of bits with the lowest first."""
    if bits == 4:
        return np.stack([stored & 15, stored >> 4], 1).ravel()
    a, b, c = np.pad(stored, (0, -len(stored) % 3)).reshape(-1, 3).T
    return np.stack([a, a >> 6 | b << 2, b >> 4 | c << 4, c >> 2], 1).ravel() & 63


def as_arm_stores(array: Array, declared: Declared) -> Array:
    """For a `.npy` file. FP4 and FP6 are packed along the last axis."""
    if array.dtype != declared.dtype.numpy:  # precise mode's float64
        return array
    if declared.dtype.bits < 8:
        codes = np.atleast_1d(array).view(np.uint8)
        bits = np.unpackbits(codes[..., None], -1, declared.bits, "little")
        return np.packbits(bits.reshape(*codes.shape[:-1], -1), -1, "little")
    return array.view(np.uint8) if declared.element in ("FP8E5M2", "MXINT8") else array
