"""Converting the arguments and results of `nputwin.npu`'s functions."""

import sys
from numbers import Integral, Real
from typing import Any

from nputwin.errors import InvalidInput
from nputwin.formats.dtypes import Array, as_dtype
from nputwin.runtime.arrays import as_array
from nputwin.runtime.single_op import call_operator


def call(caller: str, op_type: str, inputs: dict[str, Any], outputs: int, **attributes: Any) -> list[Array]:
    arrays = {name: None if item is None else as_array(item, name) for name, item in inputs.items()}
    return call_operator(caller, "npu", op_type, arrays, outputs, **attributes)


def like(given: Any, array: Array) -> Any:
    if (torch := sys.modules.get("torch")) is None or not isinstance(given, torch.Tensor):
        return array
    dtype = as_dtype(array.dtype)
    if not dtype.is_narrow:
        return torch.from_numpy(array)
    return torch.from_numpy(array.view(f"i{dtype.itemsize}")).view(getattr(torch, dtype.name))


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
