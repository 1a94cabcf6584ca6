"""Checking several arguments at once, under their own names."""

from collections.abc import Iterable
from typing import Any

from nputwin.errors import InvalidInput
from nputwin.npu.calling import call, integer, like, real


def run(caller: str, op_type: str, inputs: dict[str, Any], outputs: int = 1, **attributes: Any) -> Any:
    """One result or a tuple of them, of the kind that the first input is."""
    first = next(iter(inputs.values()))
    results = tuple(like(first, array) for array in call(caller, op_type, inputs, outputs, **attributes))
    return results if outputs > 1 else results[0]


def integers(**arguments: object) -> dict[str, Any]:
    return {name: integer(name, number) for name, number in arguments.items()}


def reals(**arguments: object) -> dict[str, Any]:
    return {name: real(name, number) for name, number in arguments.items()}


def flags(**arguments: object) -> dict[str, Any]:
    return {name: bool(flag) for name, flag in arguments.items()}


def integer_list(name: str, numbers: object) -> tuple[int, ...]:
    if not isinstance(numbers, Iterable) or getattr(numbers, "ndim", 1) != 1:
        raise InvalidInput(f"{name} must be a list of integers, not {numbers!r}")
    return tuple(integer(f"each entry of {name}", number) for number in numbers)
