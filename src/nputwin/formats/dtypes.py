"""The element types of tensors."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from nputwin.errors import InvalidInput
from nputwin.formats.floats import FloatFormat, HiFloat8, Minifloat, PowerOfTwo

Array = NDArray[Any]

BY_NAME: dict[str, "DType"] = {}


@dataclass(frozen=True, eq=False, repr=False)
class DType:
    """An element type. There is one object for each, and a sub-byte value takes a whole byte in an array."""

    name: str
    kind: Literal["bool", "int", "uint", "float", "complex", "string"]
    bits: int
    format: FloatFormat | None = None
    coded: bool = False
    """No portable NumPy dtype exists, so arrays hold uint8 codes."""

    def __post_init__(self) -> None:
        BY_NAME[self.name] = self

    def __repr__(self) -> str:
        return self.name

    @cached_property
    def itemsize(self) -> int:
        return -(-self.bits // 8)

    @cached_property
    def is_float(self) -> bool:
        return self.kind == "float"

    @cached_property
    def is_integer(self) -> bool:
        return self.kind in ("int", "uint")

    @cached_property
    def is_narrow(self) -> bool:
        """Whether values are only moved and cast: arithmetic needs them widened first."""
        return self.format is not None or (self.is_integer and self.bits < 8)

    @property
    def limits(self) -> tuple[int, int]:
        """The least and the greatest value of an integer type."""
        least = -(1 << (self.bits - 1)) if self.kind == "int" else 0
        return least, least + (1 << self.bits) - 1

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        if self.coded or self.kind == "string":
            return np.dtype(np.uint8 if self.coded else object)
        if self.is_narrow and self.name != "float16":
            import ml_dtypes  # slow to import, and most models do not need it

            return np.dtype(getattr(ml_dtypes, self.name))
        return np.dtype(self.name)


def _minifloat(name: str, layout: Minifloat, coded: bool = False) -> DType:
    return DType(name, "float", layout.bits, layout, coded)


bool_ = DType("bool", "bool", 8)
int2, int4, int8, int16, int32, int64 = (DType(f"int{bits}", "int", bits) for bits in (2, 4, 8, 16, 32, 64))
uint2, uint4, uint8, uint16, uint32, uint64 = (DType(f"uint{bits}", "uint", bits) for bits in (2, 4, 8, 16, 32, 64))
float32 = DType("float32", "float", 32)
float64 = DType("float64", "float", 64)
float16 = _minifloat("float16", Minifloat(5, 10, 15, "ieee"))
bfloat16 = _minifloat("bfloat16", Minifloat(8, 7, 127, "ieee"))
float8_e5m2 = _minifloat("float8_e5m2", Minifloat(5, 2, 15, "ieee"))
float8_e5m2fnuz = _minifloat("float8_e5m2fnuz", Minifloat(5, 2, 16, "fnuz"))
float8_e4m3fn = _minifloat("float8_e4m3fn", Minifloat(4, 3, 7, "fn"))
float8_e4m3fnuz = _minifloat("float8_e4m3fnuz", Minifloat(4, 3, 8, "fnuz"))
float6_e2m3fn = _minifloat("float6_e2m3fn", Minifloat(2, 3, 1, "none"))
float6_e3m2fn = _minifloat("float6_e3m2fn", Minifloat(3, 2, 3, "none"))
float4_e2m1fn = _minifloat("float4_e2m1fn", Minifloat(2, 1, 1, "none"))
float4_e1m2 = _minifloat("float4_e1m2", Minifloat(1, 2, 1, "none"), coded=True)
hifloat8 = DType("hifloat8", "float", 8, HiFloat8(), coded=True)
float8_e8m0fnu = DType("float8_e8m0fnu", "float", 8, PowerOfTwo())
complex64 = DType("complex64", "complex", 64)
complex128 = DType("complex128", "complex", 128)
string = DType("string", "string", 64)

FLOATS = (float16, bfloat16, float32, float64)
"""The types that models compute in, as opposed to those they quantise to."""


def unsigned_like(dtype: DType) -> DType:
    """The unsigned integer type of the same size in memory."""
    return BY_NAME[f"uint{8 * dtype.itemsize}"]


@lru_cache(maxsize=256)
def _name_of(numpy: np.dtype[Any]) -> str:
    """NumPy works a name out anew each time, in Python."""
    return "string" if numpy.kind in "OUST" else numpy.name


def as_dtype(description: object) -> DType:
    """The type for a name, a NumPy dtype or a NumPy scalar type."""
    if isinstance(description, DType):
        return description
    name = description
    if isinstance(description, np.dtype | type):
        name = _name_of(np.dtype(description))
    if not isinstance(name, str) or name not in BY_NAME:
        raise InvalidInput(f"{name!r} is not a supported element type; there are: {', '.join(BY_NAME)}")
    return BY_NAME[name]
