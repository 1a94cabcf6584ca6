"""Writing files so that each appears whole or not at all, and so that no failure goes unseen.

A file is written in a hidden folder beside its place, flushed to the disk, and then renamed.
"""

import contextlib
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any, BinaryIO

import numpy as np

from nputwin.errors import InvalidInput

STAGING_PREFIX = ".partial-"
_LOCKED_PREFIX = f"{STAGING_PREFIX}nputwin-"
"""A user may have a `.partial-` folder too, so only this longer name is removed unasked."""
_LOCK = ".partial-lock"

Content = bytes | np.ndarray[Any, Any] | Callable[[BinaryIO], object]
"""A file's bytes, an array to save as `.npy`, or a function that writes to the open file."""


def json_bytes(data: object, indent: int | None = None) -> bytes:
    return json.dumps(data, indent=indent).encode("ascii")


def create(path: Path, content: Content) -> None:
    """Make a new file in a staging folder. Unless all of it reaches the disk, this raises `OSError`."""
    with path.open("xb") as file:  # names that differ only in case may be one file
        _fill(file, content)
        file.flush()
        os.fsync(file.fileno())  # some file systems report a full disk no sooner


def _fill(file: BinaryIO, content: Content) -> None:
    if isinstance(content, np.ndarray):
        # Given a real file, NumPy writes through a buffer of C's, and ignores a failure to flush it.
        np.save(SimpleNamespace(write=file.write), content, allow_pickle=False)
    elif isinstance(content, bytes):
        file.write(content)
    else:
        content(file)


def write_files(contents: Mapping[Path, Content], what: str, makes_folders: bool = False) -> None:
    """Write every file before any takes its name. A link is followed, and a pipe or a device is written directly."""
    with contextlib.ExitStack() as stack:
        drafts = {}
        for path, content in contents.items():
            with _writing(path, what):
                if path.exists() and not path.is_file():
                    with path.open("wb") as file:
                        _fill(file, content)
                    continue
                target = Path(os.path.realpath(path))
                if makes_folders:
                    target.parent.mkdir(parents=True, exist_ok=True)
                _remove_abandoned(target.parent)
                create(draft := stack.enter_context(_locked_folder(target.parent)) / "draft", content)
                drafts[path] = draft, target
        for path, (draft, target) in drafts.items():
            with _writing(path, what):
                draft.replace(target)


@contextlib.contextmanager
def staging_in(folder: Path, what: str, sweeps: bool = True) -> Iterator[Path]:
    """A scratch folder inside `folder`, in which the caller creates files, and then moves them once all are written.

    With `sweeps`, the scratch folders that killed processes left there are removed first.
    """
    with _writing(folder, what):
        folder.mkdir(parents=True, exist_ok=True)
        if sweeps:
            _remove_abandoned(folder)
        with _locked_folder(folder) as staging:
            yield staging


@contextlib.contextmanager
def _writing(path: Path, what: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InvalidInput(f"{path}: {what} cannot be written there: {error.strerror or error}") from None


@contextlib.contextmanager
def _locked_folder(parent: Path) -> Iterator[Path]:
    """The lock ends with the process, however that ends, so it tells a folder in use from an abandoned one."""
    folder = Path(tempfile.mkdtemp(dir=parent, prefix=_LOCKED_PREFIX))
    with contextlib.ExitStack() as stack:
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        lock = stack.enter_context((folder / f"{_LOCK}.new").open("xb"))
        if _try_lock(lock):  # it takes its name once it is held, and never on a file system without locks
            os.rename(lock.name, folder / _LOCK)
        yield folder


def _remove_abandoned(parent: Path) -> None:
    for folder in parent.glob(f"{_LOCKED_PREFIX}*"):
        with contextlib.suppress(OSError), (folder / _LOCK).open("r+b") as lock:
            if _try_lock(lock):
                shutil.rmtree(folder, ignore_errors=True)


def _try_lock(file: BinaryIO) -> bool:
    if sys.platform != "win32":
        import fcntl

        with contextlib.suppress(OSError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
    return False
