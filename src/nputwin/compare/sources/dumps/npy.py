"""NumPy's `.npy` format. It cannot name a narrow type, so those are written widened, without loss."""

import os
import tokenize
import warnings
from pathlib import Path
from typing import IO
from urllib.parse import quote

import numpy as np

from nputwin.compare.sources.dumps.stored import element_count
from nputwin.errors import InvalidInput
from nputwin.files import create
from nputwin.formats import dtypes
from nputwin.formats.casts import cast
from nputwin.formats.dtypes import Array, DType
from nputwin.graph import limits

_HEADER_READERS = {(1, 0): np.lib.format.read_array_header_1_0, (2, 0): np.lib.format.read_array_header_2_0}
_BAD_HEADER = (ValueError, TypeError, LookupError, OverflowError, SyntaxError, RecursionError, tokenize.TokenError)
"""The header is a Python literal, and NumPy lets the parser's own exceptions through."""
_PICKLED = "pickled objects, which are never loaded; save each array in a file of its own, with a numeric dtype"


def read_npy(path: Path, expected: DType | None = None, keeps_raw: bool = False) -> Array:
    """With `keeps_raw`, elements of no named type stay as they are, for a caller that knows what they mean."""
    with path.open("rb") as file:
        return read_stream(file, os.fstat(file.fileno()).st_size, expected, keeps_raw)


def is_npy(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(np.lib.format.MAGIC_PREFIX)) == np.lib.format.MAGIC_PREFIX


def is_truncated(path: Path) -> bool:
    """Whether a `.npy` file ends before its array does. The array is not read."""
    try:
        np.lib.format.open_memmap(path, "r")
    except _BAD_HEADER:
        return True
    return False


def read_stream(file: IO[bytes], size_bytes: int, expected: DType | None, keeps_raw: bool = False) -> Array:
    """The header is checked against the stream's size before any memory is taken. Nothing is unpickled."""
    try:
        with warnings.catch_warnings(action="ignore"):  # about the header's spelling
            version = np.lib.format.read_magic(file)
            shape, _, held = _HEADER_READERS.get(version, _HEADER_READERS[2, 0])(file)
            if held.kind not in "biufcUSV" or held.fields or held.shape or not held.itemsize:
                raise ValueError(f"it holds {_PICKLED if held.hasobject else held}")
            needed, left = element_count(shape) * held.itemsize, size_bytes - file.tell()
            if needed > left:
                raise ValueError(f"{held}{list(shape)} takes {needed} bytes, but {left} follow the header")
            limits.require_memory(needed, "the tensor needs")
            file.seek(0)
            array = np.lib.format.read_array(file, allow_pickle=False)
            if held.kind in "US":
                return _strings(array)
    except _BAD_HEADER as error:
        raise InvalidInput(f"is not a whole .npy file of numbers or strings: {error}") from None
    if held.kind == "V":
        return array if keeps_raw else array.view(_unnamed_type(held.itemsize, expected).numpy)
    array = array.astype(held.newbyteorder("="), copy=False)
    return np.asarray(array.view(np.uint8) != 0) if dtypes.as_dtype(array.dtype) is dtypes.bool_ else array


def _strings(array: Array) -> Array:
    codes = array.reshape(-1).view(f"{array.dtype.byteorder}u4") if array.dtype.kind == "U" else np.zeros(0)
    if codes.max(initial=0) > 0x10FFFF:
        raise ValueError("its strings hold numbers that are not characters")
    return (array if array.dtype.kind == "U" else np.char.decode(array, "utf-8")).astype(object)


def _unnamed_type(itemsize: int, expected: DType | None) -> DType:
    """`numpy.save` writes the types of ml_dtypes as bytes with no name. Only one of them has two bytes."""
    if itemsize == 2:
        return dtypes.bfloat16
    if expected is None or not expected.is_narrow or expected.itemsize != itemsize:
        raise InvalidInput(f"holds {itemsize}-byte elements of no named type; save them as float32 or integers")
    return expected


def stored_as(dtype: DType) -> DType:
    if not dtype.is_narrow or dtype is dtypes.float16:
        return dtype
    return dtypes.float32 if dtype.is_float else dtypes.int8 if dtype.kind == "int" else dtypes.uint8


def narrowed(array: Array, dtype: DType | None) -> Array:
    """Undo the widening of `write_npy`, if the array is of the type that it would have written."""
    if dtype is None or (stored := stored_as(dtype)) is dtype or array.dtype != stored.numpy:
        return array
    narrow = cast(array, stored, dtype)
    if not np.array_equal(cast(narrow, dtype, stored), array, equal_nan=True):
        raise InvalidInput(f"holds values that {dtype} cannot; round them to {dtype} before saving")
    return narrow


def held_type(array: Array, inferred: DType | None) -> DType:
    """The array's own type, unless it holds codes."""
    is_coded = inferred is not None and inferred.coded and array.dtype == inferred.numpy
    return inferred if inferred is not None and is_coded else dtypes.as_dtype(array.dtype)


def write_npy(path: Path, array: Array, dtype: DType) -> None:
    create(path, np.asarray(array.astype(str) if dtype is dtypes.string else cast(array, dtype, stored_as(dtype))))


def file_name(name: str) -> str:
    """Characters that a file system would act on are percent-encoded, so the file stays in its folder."""
    escaped = (c if c.isprintable() and c not in '%/\\:*?"<>|' else quote(c, "", errors="surrogatepass") for c in name)
    return "".join(escaped) + ".npy"


def numbered_name(file: str, number: int) -> str:
    """A short stand-in for a file's name. No result of `file_name` has "%-", so it clashes with none."""
    return f"%-{number}-{file.encode()[-100:].decode(errors='ignore')}"
