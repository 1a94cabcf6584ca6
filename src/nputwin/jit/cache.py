"""Object code on disk: one file for each kernel, named by a digest of everything that went into it.

The cache is disposable. Whatever is missing, damaged or unwritable only costs a compile.
"""

import contextlib
import hashlib
import os
import tempfile
from pathlib import Path

import platformdirs

_DIGEST_BYTES = 32


def folder() -> Path:
    return Path(os.environ.get("NPUTWIN_CACHE_DIR") or platformdirs.user_cache_dir("nputwin"))


def _seal(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()


def read(key: str) -> bytes | None:
    try:
        stored = (folder() / f"{key}.o").read_bytes()
    except OSError:
        return None
    seal, code = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
    return code if seal == _seal(key, code) else None


def write(key: str, code: bytes) -> None:
    with contextlib.suppress(OSError):
        folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor, partial = tempfile.mkstemp(dir=folder(), suffix=".partial")
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.write(_seal(key, code) + code)
            os.replace(partial, folder() / f"{key}.o")
        finally:
            Path(partial).unlink(missing_ok=True)
