"""Converting the arguments and results of `nputwin.npu`'s functions."""

import sys
from collections.abc import Callable
from contextvars import ContextVar
from numbers import Integral, Real
from typing import Any

import numpy as np

from nputwin.errors import InvalidInput
from nputwin.formats.dtypes import Array, as_dtype
from nputwin.runtime.arrays import as_array
from nputwin.runtime.single_op import call_operator

operator_runner: ContextVar[Callable[..., list[Array]]] = ContextVar("operator_runner", default=call_operator)
"""What runs the operators that a function calls. Whoever wants to check, trace or judge them puts its own here."""
PLAIN_RUNNERS: set[Callable[..., list[Array]]] = {call_operator}
"""Those that only compute. For them a function may look at its arguments' elements, and hand over a part."""


def call(caller: str, op_type: str, inputs: dict[str, Any], outputs: int, **attributes: Any) -> list[Array]:
    arrays = {name: None if item is None else as_array(item, name) for name, item in inputs.items()}
    return operator_runner.get()(caller, "npu", op_type, arrays, outputs, **attributes)


def like(given: Any, array: Array) -> Any:
    if (torch := sys.modules.get("torch")) is None or not isinstance(given, torch.Tensor):
        return array
    dtype = as_dtype(array.dtype)
    if not dtype.is_narrow:
        return torch.from_numpy(array)
    return torch.from_numpy(array.view(f"i{dtype.itemsize}")).view(getattr(torch, dtype.name))


def overwrite(name: str, target: Any, array: Array) -> Any:
    """For an argument that a function writes in place. It is returned."""
    held = as_array(target, name)
    if not is_writable(target) or (held.size, held.dtype) != (array.size, array.dtype):
        found = f"{type(target).__name__} of {held.dtype}{list(held.shape)}"
        raise InvalidInput(f"{name} must be a writable {array.dtype}{list(array.shape)}, not a {found}")
    if isinstance(target, np.ndarray):
        target[...] = array.reshape(target.shape)
    else:
        target.detach().copy_(like(target, array).reshape(target.shape))
    return target


def real(name: str, number: object) -> float:
    if not isinstance(number, (float, Real)):
        raise InvalidInput(f"{name} must be a number, not {number!r}")
    return float(number)


def integer(name: str, number: object) -> int:
    if not isinstance(number, (int, Integral)):
        raise InvalidInput(f"{name} must be an integer, not {number!r}")
    return int(number)


def decoded(name: str, code: object, meanings: dict[Any, Any]) -> Any:
    key = int(code) if isinstance(code, Integral) else str(code)
    if key not in meanings:
        raise InvalidInput(f"{name} must be one of {', '.join(map(str, meanings))}, not {code!r}")
    return meanings[key]


def is_writable(tensor: object) -> bool:
    return hasattr(tensor, "copy_") or (isinstance(tensor, np.ndarray) and tensor.flags.writeable)
