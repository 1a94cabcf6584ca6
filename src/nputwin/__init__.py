"""nputwin runs models written for NPUs on ordinary machines, exactly and fast.

The names below are the public interface. Everything else is private.
"""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING

from nputwin.dialects.custom import custom_op
from nputwin.errors import Error, InvalidInput, InvalidModel, LimitExceeded, Unsupported
from nputwin.formats.casts import decode, encode
from nputwin.runtime.session import InferenceSession

__all__ = [
    "Error",
    "InferenceSession",
    "InvalidInput",
    "InvalidModel",
    "LimitExceeded",
    "Unsupported",
    "custom_op",
    "decode",
    "encode",
    "nnrt",
    "npu",
    "onnx_backend",
    "sip",
    "testing",
    "tosa",
]

if _TYPE_CHECKING:
    from nputwin import nnrt, npu, onnx_backend, sip, testing, tosa
else:

    def __getattr__(name: str) -> object:
        """A front door is imported when it is first used."""
        if name in __all__:
            return _import_module(f"nputwin.{name}")
        raise AttributeError(f"module 'nputwin' has no attribute {name!r}")
