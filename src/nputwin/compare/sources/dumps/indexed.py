"""The dumps that nputwin writes: `.npy` files and an index of their names and types.

Users keep these, so every later release must read version 1 as docs/dumps.md defines it.
"""

import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from nputwin.compare.sources.dumps.names import Names
from nputwin.compare.sources.dumps.npy import file_name, held_type, narrowed, numbered_name, read_npy, write_npy
from nputwin.compare.sources.dumps.stored import Stored, decoded_unless_expected, read_json, reading
from nputwin.errors import InvalidInput, Unsupported
from nputwin.files import create, json_bytes, staging_in
from nputwin.formats import dtypes
from nputwin.formats.dtypes import Array, DType

INDEX = "nputwin-dump.json"
_VERSION = 1

_MOST_NAME_BYTES = 143
"""The least among common file systems, which is eCryptfs's."""
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com.|lpt.) *\.", re.IGNORECASE)


def _portable_names(labels: Iterable[str]) -> Iterator[str]:
    """File names that stay distinct and valid when the folder is copied to macOS or Windows."""
    taken = set()
    for number, name in enumerate(map(file_name, labels)):
        folded = unicodedata.normalize("NFKC", name).casefold()
        if folded in taken or len(name.encode()) > _MOST_NAME_BYTES or _WINDOWS_DEVICE.match(name):
            name = numbered_name(name, number)
        taken.add(folded)
        yield name


def write_dump(folder: Path, values: Mapping[str, tuple[Array | list[Array] | None, DType | None]]) -> int:
    """Write each value, given with its inferred type, in place of any earlier dump. Returns the number of tensors."""
    entries: list[dict[str, Any]] = []
    tensors = []
    for name, (value, inferred) in values.items():
        for position, array in enumerate(value if isinstance(value, list) else [] if value is None else [value]):
            dtype, place = held_type(array, inferred), {"position": position} if isinstance(value, list) else {}
            entries.append({"name": name, **place, "dtype": dtype.name, "shape": list(array.shape)})
            tensors.append((array, dtype))
    labels = (f"{x['name']}.{x['position']}" if "position" in x else x["name"] for x in entries)
    files = list(_portable_names(labels))

    with staging_in(folder, "the dump") as staging:
        earlier = _own_files(folder)
        for file in files:  # a later dump would delete it as one of its own
            if file not in earlier and os.path.lexists(folder / file):
                raise InvalidInput(f"{folder / file}: is not part of an earlier dump; dump to another folder")
        for entry, file, (array, dtype) in zip(entries, files, tensors, strict=True):
            entry["file"] = file
            write_npy(staging / file, array, dtype)
        states: dict[str, dict[str, object]] = {
            "interrupted": {"tensors": None, "files": [*earlier, *files]},
            "whole": {"tensors": entries},
        }
        for state, fields in states.items():
            create(staging / state, json_bytes({"version": _VERSION, **fields}, 1))
        os.replace(staging / "interrupted", folder / INDEX)  # a kill from here on must not leave two runs mixed
        for file in earlier:
            (folder / file).unlink(missing_ok=True)
        for file in files:
            os.replace(staging / file, folder / file)
        os.replace(staging / "whole", folder / INDEX)
    return len(files)


def _own_files(folder: Path) -> set[str]:
    """Those of the dump that is already there, whole or interrupted."""
    if not (folder / INDEX).exists():
        return set()
    with reading(folder / INDEX):
        match index := read_json(folder / INDEX):
            case {"version": 1, "tensors": None, "files": list(files)}:
                return set(filter(_is_file_name, files))
        return {entry["file"] for entry in _entries(index)}


def _entries(index: object) -> list[dict[str, Any]]:
    match index:
        case {"version": int(version)} if version > _VERSION:
            raise Unsupported(f"is of version {version}, but this release of nputwin reads up to {_VERSION}")
        case {"version": 1, "tensors": None}:
            raise InvalidInput("the run that wrote this dump was interrupted; run it again")
        case {"version": 1, "tensors": list(entries)}:
            return list(map(_checked, entries))
    raise InvalidInput("is not the index of a dump: it needs a version and a list of tensors")


def _is_file_name(file: object) -> bool:
    return isinstance(file, str) and file.isprintable() and bool(re.fullmatch(r"[^/\\:]*\.npy", file))


def _checked(entry: Any) -> dict[str, Any]:
    match entry:
        case {"name": str(), "dtype": str(), "file": file} if _is_file_name(file):
            return entry
    raise InvalidInput(f"a tensor needs a name, a dtype and a .npy file in the same folder, not {entry!r:.200}")


def scan_indexed(folder: Path, files: list[Path], names: Names) -> Iterator[Stored | str]:
    with reading(folder / INDEX):
        entries = _entries(read_json(folder / INDEX))
    present = {path.name for path in files}
    for entry in entries:
        name, file = entry["name"], entry["file"]
        if file not in present:  # a dump may be thinned out by deleting files
            continue
        if name not in names.values:
            yield file
        elif "position" not in entry:
            yield Stored(file, name, partial(_read, folder / file, entry["dtype"]))
    yield from sorted(present - {INDEX, *(entry["file"] for entry in entries)})


def _read(path: Path, type_name: str, dtype: DType, shape: object) -> Array:
    held, array = dtypes.as_dtype(type_name), read_npy(path, dtype)
    try:
        narrow = narrowed(array, held)
    except InvalidInput:  # the file has been edited, and now holds what it says itself
        return array
    return array if narrow is array else decoded_unless_expected(narrow, held, dtype)
