"""nputwin runs models written for NPUs on ordinary machines, exactly and fast.

The names below are the public interface. Everything else is private.
"""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING

from nputwin.errors import Error, InternalError, InvalidInput, InvalidModel, LimitExceeded, Unsupported

__all__ = [
    "Error",
    "InferenceSession",
    "InternalError",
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

_HOMES = {
    "InferenceSession": "runtime.session",
    "custom_op": "dialects.custom",
    "decode": "formats.casts",
    "encode": "formats.casts",
}

if _TYPE_CHECKING:
    from nputwin import nnrt, npu, onnx_backend, sip, testing, tosa
    from nputwin.dialects.custom import custom_op
    from nputwin.formats.casts import decode, encode
    from nputwin.runtime.session import InferenceSession
else:

    def __getattr__(name: str) -> object:
        """A name is imported when it is first used, so a command can prepare its process before NumPy starts."""
        if name not in __all__:
            raise AttributeError(f"module 'nputwin' has no attribute {name!r}")
        module = _import_module(f"nputwin.{_HOMES.get(name, name)}")
        return globals().setdefault(name, getattr(module, name) if name in _HOMES else module)

    def __dir__() -> list[str]:
        return __all__
