"""A model's inputs and outputs as `.npy` files."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from nputwin.compare.dumps.npy import file_name, held_type, narrowed, numbered_name, read_npy, write_npy
from nputwin.compare.dumps.staging import staging_in
from nputwin.compare.dumps.stored import reading
from nputwin.errors import InvalidInput
from nputwin.formats.dtypes import Array, DType
from nputwin.graph.types import PartialType

_MOST_NAME_BYTES = 255


def assigned_files(assignments: Sequence[str], declared: Collection[str], home: Path) -> Iterator[tuple[str, Path]]:
    for assignment in assignments:
        known = [name for name in declared if assignment.startswith(f"{name}=")]
        name = max(known, key=len) if known else assignment.partition("=")[0]
        if not (path := assignment[len(name) + 1 :]):
            raise InvalidInput(f"an input must be given as NAME=FILE.npy, not {assignment!r}")
        yield name, home / Path(path).expanduser()


def read_inputs(
    assignments: Sequence[str], declared: Mapping[str, PartialType], home: Path = Path(), keeps_raw: bool = False
) -> dict[str, Any]:
    """From arguments of the form NAME=FILE, one for each tensor of a sequence. A name may hold an equals sign."""
    values: dict[str, Any] = {name: [] for name, x in declared.items() if x.containers == ("sequence",)}
    for name, file in assigned_files(assignments, declared, home):
        expected = declared.get(name, PartialType())
        with reading(file):
            array = narrowed(read_npy(file, expected.dtype, keeps_raw), expected.dtype)
        if "sequence" in expected.containers:
            values.setdefault(name, []).append(array)
        elif values.setdefault(name, array) is not array:
            raise InvalidInput(f"input {name!r} is given twice")
    return values


def write_outputs(folder: Path, outputs: Mapping[str, tuple[Array, DType | None]]) -> list[Path]:
    """Write every file before any takes its name, so that a failure leaves none half-written."""
    files = enumerate(map(file_name, outputs))
    names = [x if len(x.encode()) <= _MOST_NAME_BYTES else numbered_name(x, number) for number, x in files]
    with staging_in(folder, "the outputs") as staging:
        for name, (array, dtype) in zip(names, outputs.values(), strict=True):
            write_npy(staging / name, array, held_type(array, dtype))
        for name in names:
            os.replace(staging / name, folder / name)
    return [folder / name for name in names]
