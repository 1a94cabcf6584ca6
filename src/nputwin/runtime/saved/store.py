"""One file for each plan: sections, each with its size and its checksum, which are read in order.

As with kernels, whatever is missing, damaged or unwritable only costs time, and a file appears whole or not at all.
"""

import contextlib
import os
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np
import xxhash

from nputwin.formats.dtypes import Array
from nputwin.graph.limits import Limit
from nputwin.jit import cache
from nputwin.jit.memory import aligned_empty

MOST_BYTES = Limit("NPUTWIN_MAX_SAVED_PLAN_BYTES", "bytes", 4 << 30)
"""Of all plans together. One may take half of it."""
_HEAD = struct.Struct("<Q16s")
_CHUNK_BYTES = 1 << 19


class Damaged(Exception):
    pass


def chunks_of(path: Path) -> Iterator[memoryview]:
    """Each is valid until the next."""
    with path.open("rb", buffering=0) as file:
        buffer = memoryview(bytearray(_CHUNK_BYTES))
        while count := file.readinto(buffer):
            yield buffer[:count]


def digest_of(path: Path) -> str:
    digest = xxhash.xxh3_128()
    for chunk in chunks_of(path):
        digest.update(chunk)
    return digest.hexdigest()


def _path(key: str) -> Path:
    return cache.folder() / "plans" / f"{key}.plan"


def _checksum(key: str, number: int) -> xxhash.xxh3_128:
    """It ties a section to its file and to its place."""
    return xxhash.xxh3_128(f"{key} {number}".encode())


class Reader:
    """The file stays open, so its later sections can be read even after it has been replaced or deleted."""

    def __init__(self, key: str) -> None:
        self._key, self._count = key, 0
        self.file: BinaryIO = _path(key).open("rb")
        self._size, self._place = os.fstat(self.file.fileno()).st_size, 0
        with contextlib.suppress(OSError):
            os.utime(_path(key))

    def section(self) -> Array:
        self.file.seek(self._place)  # a fork shares the file's position
        size, expected = _HEAD.unpack(self.file.read(_HEAD.size).ljust(_HEAD.size, b"\xff"))
        if size > self._size:
            raise Damaged
        data, checksum = aligned_empty((size,), np.uint8), _checksum(self._key, self._count)
        for start in range(0, size, _CHUNK_BYTES):
            self.file.readinto(part := data[start : start + _CHUNK_BYTES].data)  # type: ignore[attr-defined]
            checksum.update(part)
        if checksum.digest() != expected:
            raise Damaged
        self._count, self._place = self._count + 1, self._place + _HEAD.size + size
        return data


def write(key: str, sections: Iterable[Iterable[memoryview | bytes]], size_bytes: int) -> None:
    """Each section comes in parts. If they raise `Damaged`, nothing is kept."""
    if 2 * size_bytes > (most := MOST_BYTES.most):
        return
    with contextlib.suppress(*cache.UNUSABLE, Damaged), cache.replacing(_path(key)) as file:
        cache.shrink(_path(key).parent, most - size_bytes)
        for number, parts in enumerate(sections):
            start, checksum = file.tell(), _checksum(key, number)
            file.seek(start + _HEAD.size)
            for part in parts:
                checksum.update(part)
                file.write(part)
            end = file.tell()
            file.seek(start)
            file.write(_HEAD.pack(end - start - _HEAD.size, checksum.digest()))
            file.seek(end)
