"""Checking a routine's arguments, with AscendSiP's codes."""

import numbers
from collections.abc import Collection
from functools import lru_cache
from typing import Any

import numpy as np

from nputwin.errors import InvalidInput
from nputwin.formats.dtypes import Array
from nputwin.lang.checks import one_of
from nputwin.runtime.arrays import as_array

INVALID_PARAM = 100000
OP_INPUT_NOT_MATCH = 100021
UNSUPPORTED_DATA_TYPE = 100026

REAL, COMPLEX = "float32", "complex64"
HALF_COMPLEX = "complex32"
"""NumPy has no such type, so it is float16 with a last axis of 2."""


class SipError(InvalidInput):
    """A refusal. `code` is the number of the `ACL_ERROR_` that AscendSiP returns."""

    def __init__(self, message: str, code: int = INVALID_PARAM) -> None:
        super().__init__(message)
        self.code = code


def array_of(routine: str, name: str, item: Any) -> Array:
    try:
        return item if type(item) is np.ndarray and item.dtype.isnative else as_array(item, name)
    except InvalidInput as error:
        raise SipError(f"{routine}: {error}") from None


def operands(routine: str, types: str | tuple[str, ...], axes: str, written: str = "", /, **items: Any) -> list[Array]:
    """The items as arrays that share their memory, once their types and shapes are seen to fit.

    `axes` has a word for each item and a letter for each axis, as in "mn n". `written` names those updated in place.
    """
    arrays = [array_of(routine, name, item) for name, item in items.items()]
    _check(routine, types, axes, *items, *[(x.dtype, x.shape) for x in arrays])
    for name in written.split():
        item = items[name]
        is_memory = item.dtype.isnative if isinstance(item, np.ndarray) else hasattr(item, "__dlpack__")
        if not (is_memory and array_of(routine, name, item).flags.writeable):
            raise SipError(
                f"{routine}: {name} is updated in place, so it must be a writable array in native byte order"
            )
    return arrays


@lru_cache(maxsize=1024)
def _check(routine: str, types: str | tuple[str, ...], axes: str, *described: Any) -> None:
    words = axes.split()
    wanted = [types] * len(words) if isinstance(types, str) else types
    names, (dtypes, shapes) = described[: len(words)], zip(*described[len(words) :], strict=True)
    for name, dtype, type_ in zip(names, dtypes, wanted, strict=True):
        if dtype.name != ("float16" if type_ == HALF_COMPLEX else type_):
            shown = "complex32 (float16 with a last axis of 2)" if type_ == HALF_COMPLEX else type_
            raise SipError(f"{routine}: {name} must be {shown}, not {dtype}", UNSUPPORTED_DATA_TYPE)
    words = [word + "2" * (type_ == HALF_COMPLEX) for word, type_ in zip(words, wanted, strict=True)]
    extents = {"2": 2}
    for word, shape in zip(words, shapes, strict=True):
        if len(word) != len(shape) or any(extents.setdefault(a, n) != n for a, n in zip(word, shape, strict=True)):
            rule = ", ".join(f"{name} [{', '.join(word)}]" for name, word in zip(names, words, strict=True))
            found = ", ".join(f"{name} {list(shape)}" for name, shape in zip(names, shapes, strict=True))
            raise SipError(f"{routine}: the shapes must be {rule}; found {found}", OP_INPUT_NOT_MATCH)
    for name, shape in zip(names, shapes, strict=True):
        if 0 in shape:
            raise SipError(f"{routine}: {name} must not be empty, but has the shape {list(shape)}")


def complex_type(x: Array) -> str:
    """For a routine that takes either complex type: the one that x is meant to have."""
    return HALF_COMPLEX if x.dtype == np.float16 else COMPLEX


def scalar(routine: str, dtype: str, /, **given: Any) -> Array:
    ((name, value),) = given.items()
    number = value.item() if isinstance(value, np.ndarray) and not value.ndim else value
    try:
        if isinstance(number, numbers.Complex if dtype == COMPLEX else numbers.Real):
            return np.array(number, dtype)
    except OverflowError:
        pass
    raise SipError(f"{routine}: {name} must be a {'number' if dtype == COMPLEX else 'real number'}, not {value!r:.60}")


def option(routine: str, allowed: Collection[object], /, **given: Any) -> Any:
    ((name, value),) = given.items()
    if not (isinstance(value, (str, numbers.Integral)) and value in allowed):
        raise SipError(f"{routine}: {name} must be {one_of(allowed)}, not {value!r:.60}")
    return value


def count(routine: str, /, **given: Any) -> int:
    ((name, value),) = given.items()
    if not isinstance(value, numbers.Integral) or int(value) < 1:
        raise SipError(f"{routine}: {name} must be a positive integer, not {value!r:.60}")
    return int(value)
