"""A folder of samples, and each sample's stored results, which appear whole or not at all.

Users keep these, so every later release must read version 1 as docs/data-sets.md defines it.
"""

import contextlib
import hashlib
import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nputwin.compare.sources.dumps.archives import ARCHIVES
from nputwin.compare.sources.dumps.npy import is_truncated
from nputwin.compare.sources.dumps.stored import read_json, reading
from nputwin.errors import InvalidInput, Unsupported
from nputwin.files import STAGING_PREFIX, create, json_bytes, staging_in
from nputwin.graph.source import SourceGraph

RECORD = "nputwin-sample.json"
FORMAT_VERSION = 1

Summary = dict[str, Any]


class Sample(NamedTuple):
    name: str
    """From a folder's listing and not hidden, so it is one ordinary part of a path."""
    path: Path


def find_samples(folder: Path) -> tuple[list[Sample], list[str]]:
    """The samples in order of name, and the names of the other files that are not hidden."""
    with reading(folder):
        paths = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
        found: dict[str, Path] = {}
        others = []
        for path in paths:
            if not path.is_dir() and path.suffix.lower() not in ARCHIVES:
                others.append(path.name)
            elif (first := found.setdefault(path.name if path.is_dir() else path.stem, path)) is not path:
                raise InvalidInput(f"{first.name!r} and {path.name!r} would share their results; rename one")
        if not found:
            raise InvalidInput("holds no samples; each must be an .npz file, a .safetensors file or a sub-folder")
    return [Sample(name, path.absolute()) for name, path in sorted(found.items())], others


def digest_of(item: object) -> str:
    return hashlib.sha256(json.dumps(item).encode()).hexdigest()


def file_digests(path: Path) -> dict[str, str]:
    """Of a file, or of each file under a folder. Contents are read, since a copy may keep a file's size and time."""
    digests = {}
    with reading(path):
        for file in filter(Path.is_file, [path, *sorted(path.rglob("*"))]):
            with file.open("rb") as stream:
                digests[file.relative_to(path).as_posix()] = hashlib.file_digest(stream, "sha256").hexdigest()
    return digests


def model_digest(graph: SourceGraph) -> str:
    """The weights count too, since they may be in other files."""
    if not (path := Path(graph.origin)).is_file():
        raise InvalidInput(f"{path}: a model for a folder of samples must be a regular file")
    arrays = (np.ascontiguousarray(x).reshape(-1).view(np.uint8) for x in _numbers(graph))
    return digest_of([[hashlib.sha256(x.data).hexdigest() for x in arrays], file_digests(path)])


def _numbers(item: object) -> Iterator[Any]:
    if isinstance(item, SourceGraph):
        item = [*item.constants.values(), *(x for node in item.nodes for x in node.attributes.values())]
    if isinstance(item, list | tuple):
        for part in item:
            yield from _numbers(part)
    elif isinstance(item, np.ndarray) and item.dtype != object:
        yield item


def stored_or_made(
    folder: Path, source: str, make: Callable[[Path], Summary], beside: Sequence[Path] = ()
) -> tuple[Summary, bool]:
    """A sample's summary, and whether it was there already.

    `source` is a digest of all that decides the results. `make` writes them into the folder that it is given, and
    into the folders `beside`.
    """

    def stamp() -> str:
        return digest_of([source, *map(file_digests, beside)])

    if os.path.lexists(folder):
        record, files = _own_record(folder)
        if record["files"] == files and record["digest"] == stamp() and _are_whole([folder, *beside]):
            return record["summary"], True
        _discard(folder.parent, [folder])  # first, so that a sample which has gone bad keeps no old results
    with staging_in(folder.parent, "the results", sweeps=False) as staging:  # other workers write here too
        (made := staging / "results").mkdir()
        summary = make(made)
        record = {"format_version": FORMAT_VERSION, "digest": stamp(), "files": file_digests(made), "summary": summary}
        create(made / RECORD, json_bytes(record, 1))
        made.rename(folder)
    return summary, False


def _are_whole(folders: Iterable[Path]) -> bool:
    """On a full disk, earlier releases recorded the digest of a short file as if it were the result."""
    return not any(is_truncated(path) for folder in folders for path in folder.glob("*.npy"))


def _own_record(folder: Path) -> tuple[dict[str, Any], dict[str, str]]:
    """The record and the files' digests. A folder that holds anything of the user's is refused, not replaced."""
    files = file_digests(folder)
    if files.pop(RECORD, None) and not folder.is_symlink():
        with reading(folder / RECORD):
            match read_json(folder / RECORD):
                case {"format_version": int(version)} if version > FORMAT_VERSION:
                    raise Unsupported(f"is of version {version}, but this release reads up to {FORMAT_VERSION}")
                case {"format_version": 1, "digest": str(digest), "files": dict(own), "summary": dict(summary)}:
                    if files.keys() <= own.keys():
                        return {"digest": digest, "files": own, "summary": summary}, files
    raise InvalidInput(f"{folder}: holds more than a sample's earlier results; move it, or write to another folder")


def sweep(folder: Path) -> None:
    """Remove what killed processes were writing."""
    if leftovers := list(folder.glob(f"{STAGING_PREFIX}*")):
        _discard(folder, leftovers)


def _discard(folder: Path, paths: Iterable[Path]) -> None:
    """Each loses its name at once, so no one sees it half-deleted."""
    with staging_in(folder, "the results", sweeps=False) as staging:
        for path in paths:
            with contextlib.suppress(FileNotFoundError):
                path.rename(staging / path.name)
