"""What Ascend's operators share."""

from collections.abc import Sequence

from nputwin.dialects.operator import Dialect
from nputwin.formats import dtypes
from nputwin.graph.dims import Dim
from nputwin.lang.checks import may_match, require
from nputwin.lang.tensor import Tensor, cast, wide_dtype, widen

# Real files often have the domain stripped, and the exporter writes an absent input as an empty constant.
# Tools that build nodes with onnx.helper write an INT wherever Python happens to hold a whole number.
dialect = Dialect("ascend", ("npu", ""), empty_is_absent=True, integer_as_float=True)

FLOATS = (dtypes.float32, dtypes.float16, dtypes.bfloat16)

CANN_DTYPES = {
    0: dtypes.float32, 1: dtypes.float16, 2: dtypes.int8, 3: dtypes.int32, 4: dtypes.uint8, 6: dtypes.int16,
    7: dtypes.uint16, 8: dtypes.uint32, 9: dtypes.int64, 10: dtypes.uint64, 11: dtypes.float64, 12: dtypes.bool_,
    27: dtypes.bfloat16, 29: dtypes.int4, 34: dtypes.hifloat8, 35: dtypes.float8_e5m2, 36: dtypes.float8_e4m3fn,
    37: dtypes.float8_e8m0fnu, 38: dtypes.float6_e3m2fn, 39: dtypes.float6_e2m3fn, 40: dtypes.float4_e2m1fn,
    41: dtypes.float4_e1m2,
}  # fmt: skip
"""CANN's numbers for element types, which are not ONNX's."""

INDICES = (dtypes.int32, dtypes.int64)


def require_shape(shape: Sequence[Dim], described: str, /, **tensors: Tensor | None) -> None:
    """Each tensor that is present has this shape, which the message calls `described`."""
    for name, tensor in tensors.items():
        fits = tensor is None or may_match(tensor.shape, tuple(shape))
        require(fits, f"{name} must have {described}", **{name: tensor}, expected=list(shape))


def require_rank(rank: int, described: str, /, **tensors: Tensor | None) -> None:
    for name, tensor in tensors.items():
        require(tensor is None or tensor.rank == rank, f"{name} must have the shape {described}", **{name: tensor})


def require_absent(reason: str, /, **tensors: Tensor | None) -> None:
    for name, tensor in tensors.items():
        require(tensor is None, f"{name} {reason}", **{name: tensor})


def as_float(x: Tensor) -> Tensor:
    """Integers or floats, in the type that the node computes in."""
    return cast(x, wide_dtype(dtypes.float16)) if x.dtype.is_integer else widen(x)


def plus(x: Tensor, *terms: Tensor | None) -> Tensor:
    """The wide floats `x`, with each term that is present added in turn."""
    for term in terms:
        x = x if term is None else x + as_float(term)
    return x
