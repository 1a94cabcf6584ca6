"""Object code on disk: one file for each kernel, named by a digest of everything that went into it.

The cache is disposable. Whatever is missing, damaged or unwritable only costs a compile. Processes share it without
locks, since a file appears whole or not at all.
"""

import contextlib
import hashlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import platformdirs

MOST_BYTES = 64 << 20
"""Room for over ten thousand kernels. Those of other versions are never read again, so there has to be a bound."""

_BLOCK_BYTES = 4096
_DIGEST_BYTES = 32
_OURS = re.compile(r"[0-9a-f]{40}\.(o|plan|[0-9a-f]{32}\.partial)")
"""The user may have chosen a folder that holds other files too."""
UNUSABLE = (OSError, RuntimeError)
"""platformdirs raises the second for a user without a home, as in many containers."""

_room_bytes: dict[Path, int] = {}
"""How much more this process writes to a folder before it measures it again."""


def folder() -> Path:
    return Path(os.environ.get("NPUTWIN_CACHE_DIR") or platformdirs.user_cache_dir("nputwin"))


def _seal(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()


def _on_disk(size_bytes: int) -> int:
    return -(-size_bytes // _BLOCK_BYTES) * _BLOCK_BYTES


def read(key: str) -> bytes | None:
    try:
        path = folder() / f"{key}.o"
        stored = path.read_bytes()
    except UNUSABLE:
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # most systems do not record a read
    seal, code = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
    return code if seal == _seal(key, code) else None


def write(key: str, code: bytes) -> None:
    with contextlib.suppress(*UNUSABLE):
        home, stored = folder(), _seal(key, code) + code
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        if _room_bytes.get(home, 0) < _on_disk(len(stored)):
            _room_bytes[home] = MOST_BYTES // 8
            shrink(home, MOST_BYTES - _room_bytes[home])
        _room_bytes[home] -= _on_disk(len(stored))
        with replacing(home / f"{key}.o") as file:
            file.write(stored)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Whoever may enter the folder may read the file, and only its owner may change it."""
    for home in (folder(), path.parent):
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
    partial = path.with_suffix(f".{os.urandom(16).hex()}.partial")
    try:
        with open(partial, "xb", opener=lambda path, flags: os.open(path, flags, 0o644)) as file:
            yield file
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def shrink(home: Path, size_bytes: int) -> None:
    """Delete the files that were used longest ago, and what killed processes left, until the rest fit."""
    files = []
    with os.scandir(home) as entries:
        for entry in entries:
            if _OURS.fullmatch(entry.name):
                with contextlib.suppress(OSError):  # another process may be doing the same
                    files.append((entry.stat().st_mtime_ns, entry.stat().st_size, entry.path))
    for _, length_bytes, path in sorted(files, reverse=True):
        size_bytes -= _on_disk(length_bytes)
        if size_bytes < 0:
            with contextlib.suppress(OSError):
                os.unlink(path)
