"""Passing a function's arguments to the operator whose inputs and attributes have the same names."""

import inspect
from collections.abc import Callable, Sequence
from functools import cache
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from nputwin.dialects.operator import Operator
from nputwin.errors import InvalidInput, Unsupported
from nputwin.formats.dtypes import Array
from nputwin.npu.calling import call, integer, like, real

_TORCH_NUMBERS = {
    0: "uint8", 1: "int8", 3: "int32", 5: "float16", 6: "float32", 12: "int8", 13: "uint8", 14: "int32",
    15: "bfloat16", 16: "int4", 23: "float8_e5m2", 24: "float8_e4m3fn", 44: "float8_e8m0fnu", 45: "float4_e2m1fn",
}  # fmt: skip
_TORCH_NAMES = {
    "qint8": "int8",
    "quint8": "uint8",
    "qint32": "int32",
    "quint4x2": "int4",
    "float4_e2m1fn_x2": "float4_e2m1fn",
}
_CANN_BASE = 256
"""torch_npu numbers a type as PyTorch does, or as CANN does plus this."""
_CACHED_PAIRS = 1 << 16
"""Few enough that NumPy's temporaries stay in cache."""


def type_code(name: str, given: object, *allowed: str) -> int:
    """CANN's code for a torch or NumPy dtype, or for torch_npu's number of one. None is the first that is allowed."""
    codes = _cann_codes()
    if isinstance(given, Integral):
        spelled = _TORCH_NUMBERS.get(int(given)) or next((n for n in allowed if codes[n] + _CANN_BASE == given), "")
    else:
        spelled = allowed[0] if given is None else getattr(given, "__name__", str(given)).removeprefix("torch.")
    spelled = _TORCH_NAMES.get(spelled, spelled)
    if spelled not in allowed:
        choices = ", ".join(f"{choice} ({codes[choice] + _CANN_BASE})" for choice in allowed)
        raise InvalidInput(f"{name} must be a dtype or number for one of {choices}, not {given!r}")
    return codes[spelled]


def stated_types(arguments: dict[str, Any], *names: str) -> dict[str, int | None]:
    """CANN's codes for the arguments that say what a tensor's bytes hold."""
    narrow = ("float4_e2m1fn", "float4_e1m2", "float8_e8m0fnu", "float8_e5m2", "float8_e4m3fn", "hifloat8", "int4")
    plain = ("int8", "uint8", "int32", "float16", "bfloat16", "float32")
    return {x: None if arguments[x] is None else type_code(x, arguments[x], *narrow, *plain) for x in names}


@cache
def _cann_codes() -> dict[str, int]:
    from nputwin.dialects.ascend.common import CANN_DTYPES

    return {dtype.name: code for code, dtype in CANN_DTYPES.items()}


def pack_fp4(y: Array) -> Array:
    """Two values in each byte of the last axis, the first in the low bits."""
    if y.shape[-1] % 2:
        raise InvalidInput(f"for FP4, the last extent must be even, not {y.shape[-1]}")
    pairs = y.reshape(-1).view("<u2")
    packed = np.empty(pairs.size, np.uint8)
    for start in range(0, pairs.size, _CACHED_PAIRS):
        part = pairs[start : start + _CACHED_PAIRS]
        packed[start : start + _CACHED_PAIRS] = part | part >> 4
    return packed.reshape(*y.shape[:-1], y.shape[-1] // 2)


def _integers(name: str, numbers: Any) -> tuple[int, ...]:
    if not isinstance(numbers, Sequence):
        raise InvalidInput(f"{name} must be a list of integers, not {numbers!r}")
    return tuple(integer(name, number) for number in numbers)


_CONVERSIONS: dict[object, Callable[[str, Any], object]] = {
    float: real,
    int: integer,
    int | None: integer,
    Sequence[int]: _integers,
    bool: lambda _, flag: bool(flag),
    str: lambda _, text: str(text),
    str | None: lambda _, text: str(text),
}


def _operator(op_type: str) -> Operator:
    from nputwin.dialects.ascend import dialect

    return dialect.operators[op_type][-1]


@cache
def _defaults(function: Callable[..., Any]) -> dict[str, Any]:
    return {name: parameter.default for name, parameter in inspect.signature(function).parameters.items()}


class _Routes(NamedTuple):
    """Where a function's arguments go. It is worked out once, since that takes longer than a short kernel."""

    inputs: dict[str, str | None]
    """The argument for each of the operator's inputs, under the name that errors use."""
    attributes: dict[str, tuple[str, Callable[[str, Any], object]]]
    unsupported: dict[str, Any]
    """The defaults of arguments that the operator lacks."""
    outputs: int


@cache
def _routes(function: Callable[..., Any], op_type: str, **names: str | None) -> _Routes:
    operator, defaults = _operator(op_type), _defaults(function)
    callers = {names.get(name, name): name for name in defaults}
    routes = _Routes({}, {}, {}, len(operator.outputs or ()))
    for parameter in operator.inputs:
        name = callers.pop(parameter.name, None)
        routes.inputs[name or parameter.name] = name
    for own, name in callers.items():
        if own in operator.attributes:
            routes.attributes[own] = (name, _CONVERSIONS[operator.attributes[own].annotation])
        elif own is not None:
            routes.unsupported[name] = defaults[name]
    return routes


def forward_arrays(
    function: Callable[..., Any], op_type: str, arguments: dict[str, Any], outputs: int = 0, /, **names: str | None
) -> list[Array]:
    """Run an operator on the arguments of `function`, for its first `outputs` outputs or for all.

    `names` gives the operator's name for an argument that it calls otherwise, or None for one that changes no result.
    Any other argument that the operator lacks must keep its default. An attribute of None takes the operator's default.
    """
    routes = _routes(function, op_type, **names)
    attributes = {
        own: convert(name, arguments[name])
        for own, (name, convert) in routes.attributes.items()
        if arguments[name] is not None
    }
    for name, default in routes.unsupported.items():
        if not ((given := arguments[name]) is None or (np.isscalar(given) and given == default)):
            raise Unsupported(f"{function.__name__}: {name} is not supported, and must stay {default!r}")
    inputs = {label: name and arguments[name] for label, name in routes.inputs.items()}
    return call(function.__name__, op_type, inputs, outputs or routes.outputs, **attributes)


def forward(
    function: Callable[..., Any], op_type: str, arguments: dict[str, Any], outputs: int = 0, /, **names: str | None
) -> Any:
    """The same, as one result or a tuple, of the kind that the first argument is."""
    first = arguments[next(iter(_defaults(function)))]
    results = [like(first, array) for array in forward_arrays(function, op_type, arguments, outputs, **names)]
    return results[0] if len(results) == 1 else tuple(results)
