"""Loading the files and packages that register users' operators."""

import functools
import os
import re
import runpy
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from nputwin.errors import Error, InvalidInput

_GROUP = "nputwin.operators"
_LIBRARY = re.compile(r"\.(so(\.\d+)*|dylib|dll)$", re.IGNORECASE)


def load_plugins(paths: Iterable[str | os.PathLike[str]]) -> None:
    """Load installed packages' operators, and then these Python files and shared libraries."""
    if isinstance(paths, str | os.PathLike):
        raise InvalidInput(f"plugins must be a list of paths, not the single path {str(paths)!r}")
    _load_entry_points()
    for path in map(os.fsdecode, paths):
        with _loading(path):
            if _LIBRARY.search(path):
                from nputwin.dialects.tosa.shared_library import load_library  # only such a plug-in needs TOSA

                load_library(path)
            else:
                runpy.run_path(path, run_name=os.path.realpath(path))


@functools.cache
def _load_entry_points() -> None:
    from importlib.metadata import distributions, entry_points  # slow to import

    # Parsing every package's entry points would be a fifth of a small model's start.
    if not any(_GROUP in (package.read_text("entry_points.txt") or "") for package in distributions()):
        return
    for entry in entry_points(group=_GROUP):
        with _loading(f"entry point {entry.name} = {entry.value}"):
            entry.load()


@contextmanager
def _loading(plugin: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        cause = error if isinstance(error, Error) else f"{type(error).__name__}: {error}"
        raise InvalidInput(f"{plugin}: the plug-in failed to load: {cause}") from error
