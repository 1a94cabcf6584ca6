"""Tensors in `.npy` files. The format cannot name a narrow type, so those are stored widened, without loss."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np

from nputwin.errors import InvalidInput
from nputwin.formats import dtypes
from nputwin.formats.casts import cast
from nputwin.formats.dtypes import Array, DType
from nputwin.graph.types import PartialType
from nputwin.runtime.arrays import as_array


def _stored_as(dtype: DType) -> DType:
    if not dtype.is_narrow or dtype is dtypes.float16:
        return dtype
    return dtypes.float32 if dtype.is_float else dtypes.int8 if dtype.kind == "int" else dtypes.uint8


def read_inputs(assignments: Sequence[str], declared: Mapping[str, PartialType]) -> dict[str, Any]:
    """From arguments of the form NAME=FILE, one for each tensor of a sequence. A name may hold an equals sign."""
    values: dict[str, Any] = {name: [] for name, x in declared.items() if x.containers == ("sequence",)}
    for assignment in assignments:
        known = [name for name in declared if assignment.startswith(f"{name}=")]
        name = max(known, key=len) if known else assignment.partition("=")[0]
        path, expected = assignment[len(name) + 1 :], declared.get(name, PartialType())
        if not path:
            raise InvalidInput(f"an input must be given as NAME=FILE.npy, not {assignment!r}")
        array = _read(Path(path).expanduser(), expected.dtype)
        if "sequence" in expected.containers:
            values.setdefault(name, []).append(array)
        elif values.setdefault(name, array) is not array:
            raise InvalidInput(f"input {name!r} is given twice")
    return values


def _read(path: Path, dtype: DType | None) -> Array:
    try:
        with path.open("rb") as file:
            array = as_array(np.lib.format.read_array(file, allow_pickle=False), str(path))
    except OSError as error:
        raise InvalidInput(f"{path}: cannot be read: {error.strerror}") from None
    except (ValueError, MemoryError, OverflowError) as error:
        raise InvalidInput(f"{path}: is not a whole .npy file of numbers or strings: {error}") from None
    if dtype is None or (stored := _stored_as(dtype)) is dtype or array.dtype != stored.numpy:
        return array
    narrow = cast(array, stored, dtype)
    if not np.array_equal(cast(narrow, dtype, stored), array, equal_nan=True):
        raise InvalidInput(f"{path}: holds values that {dtype} cannot; round them to {dtype} before saving")
    return narrow


def _file_name(name: str) -> str:
    """Characters that a file system would act on are percent-encoded, so the file stays in its folder."""
    return "".join(c if c.isprintable() and c not in '%/\\:*?"<>|' else quote(c, safe="") for c in name) + ".npy"


def write_outputs(folder: Path, outputs: Mapping[str, tuple[Array, DType | None]]) -> list[Path]:
    """Write every file before any takes its name, so that a failure leaves none half-written."""
    names = list(map(_file_name, outputs))
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder, prefix=".partial-") as staging:
            for name, (array, dtype) in zip(names, outputs.values(), strict=True):
                dtype = dtype if dtype is not None and dtype.coded else dtypes.as_dtype(array.dtype)
                stored = array.astype(str) if dtype is dtypes.string else cast(array, dtype, _stored_as(dtype))
                with open(Path(staging, name), "xb") as file:  # names that differ only in case may be one file
                    np.save(file, stored, allow_pickle=False)
            for name in names:
                os.replace(Path(staging, name), folder / name)
    except OSError as error:
        raise InvalidInput(f"{folder}: the outputs cannot be written there: {error.strerror}") from None
    return [folder / name for name in names]
