"""AscendSiP's routines, under their BLAS names. NumPy's strides stand for increments, and no dtype is converted."""

from typing import Any

import numpy as np

from nputwin.errors import InvalidInput
from nputwin.runtime.arrays import as_array
from nputwin.runtime.single import call_operator

__all__ = ["SipError", "sdot"]

_INVALID_PARAM = 100000
_OP_INPUT_NOT_MATCH = 100021
_UNSUPPORTED_DATA_TYPE = 100026


class SipError(InvalidInput):
    """A refusal. `code` is the number of the `ACL_ERROR_` that AscendSiP returns."""

    def __init__(self, message: str, code: int = _INVALID_PARAM) -> None:
        super().__init__(message)
        self.code = code


def sdot(x: Any, y: Any) -> np.float32:
    """The inner product of two float32 vectors: the same bits for any number of threads."""
    a, b = as_array(x, "x"), as_array(y, "y")
    if a.dtype != np.float32 or b.dtype != np.float32:
        raise SipError(f"sdot: x and y must be float32, not {a.dtype} and {b.dtype}", _UNSUPPORTED_DATA_TYPE)
    if a.ndim != 1 or a.shape != b.shape:
        shapes = f"{list(a.shape)} and {list(b.shape)}"
        raise SipError(f"sdot: x and y must be vectors of one length, not of shapes {shapes}", _OP_INPUT_NOT_MATCH)
    if not a.size:
        raise SipError("sdot: x and y must not be empty", _INVALID_PARAM)
    return call_operator("sdot", "sip", "Sdot", {"x": a, "y": b}, 1)[0][()]  # type: ignore[return-value]
