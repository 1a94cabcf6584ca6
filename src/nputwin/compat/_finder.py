"""Serving a stand-in to the import system and to `importlib.metadata` under the real package's name."""

import importlib.util
import os
import re
import sys
from collections.abc import Iterator
from importlib import metadata
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

_PREFIX = "nputwin.compat."


class StandInFinder(metadata.DistributionFinder, Loader):
    """A module has two names but is one object, so that its classes and its state are never duplicated.

    A stand-in that has a `__version__` also appears to be installed, at that version.
    """

    def __init__(self, name: str) -> None:
        self.name = name

    def find_spec(self, fullname: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if fullname.partition(".")[0] != self.name or (ours := importlib.util.find_spec(_PREFIX + fullname)) is None:
            return None
        spec = ModuleSpec(fullname, self, origin=ours.origin)
        spec.submodule_search_locations = ours.submodule_search_locations
        return spec

    def exec_module(self, module: ModuleType) -> None:
        # An import returns whatever it then finds in sys.modules.
        sys.modules[module.__name__] = importlib.import_module(_PREFIX + module.__name__)

    def find_distributions(
        self, context: metadata.DistributionFinder.Context | None = None
    ) -> Iterator[metadata.Distribution]:
        version = getattr(sys.modules.get(_PREFIX + self.name), "__version__", None)
        wanted = context and context.name
        if version is not None and (not wanted or re.sub(r"[-_.]+", "_", wanted.lower()) == self.name):
            yield _Distribution(self.name, version)


class _Distribution(metadata.Distribution):
    def __init__(self, name: str, version: str) -> None:
        self._texts = {"METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n", "top_level.txt": name}

    def read_text(self, filename: str) -> str | None:
        return self._texts.get(filename)

    def locate_file(self, path: str | os.PathLike[str]) -> Path:
        return Path(__file__).parent / path
