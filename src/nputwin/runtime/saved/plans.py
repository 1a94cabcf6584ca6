"""A first run's plans, under a digest of the model, the options, the plug-ins, the processor and our own code.

A session that starts from one reads its model only if it is asked for more. By then the user's file may have changed
or gone, so the plan's file ends with a copy of it.
"""

import hashlib
import json
import os
import sys
import tempfile
import time
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numpy as np
import xxhash

from nputwin.errors import Error, InvalidInput
from nputwin.formats.dtypes import Array
from nputwin.graph.conditions import Conditions
from nputwin.graph.source import SourceNode
from nputwin.graph.types import PartialType
from nputwin.jit.cache import UNUSABLE
from nputwin.jit.compiler import adopt, finished_code, start_compiling
from nputwin.jit.scheduler import SCHEDULER
from nputwin.jit.target import host_target
from nputwin.runtime.cpu.image import HostStep, Image, View
from nputwin.runtime.saved import store
from nputwin.runtime.saved.encoding import decode, encode
from nputwin.runtime.saved.route import Route, SavedNode, SavedSegment, SavedStep

SETTLED_SECONDS = 1.0
"""A file that changed later than this before it was read may have changed meanwhile, and is likely a passing one."""
_LAYERS_ABOVE = ("cli", "compare", "compat", "datasets", "export", "msprobe", "nnrt", "npu", "repair", "sip", "tosa")
"""The runtime imports none of them, so they shape no plan."""


@dataclass
class Interface:
    """What a session tells about its model."""

    inputs: list[tuple[str, PartialType]]
    required: list[str]
    outputs: list[tuple[str, PartialType]]
    descriptions: list[list[Any]]
    """What `get_inputs` and `get_outputs` give."""


_CLASSES = (Interface, SavedSegment, SavedNode, SourceNode, Conditions, Image, HostStep, View)


@cache
def _version() -> str:
    """Our files are known by their sizes and dates, as Python knows them."""
    package = Path(__file__).parents[2]
    folders, found, above = [os.fspath(package)], [], {os.fspath(package / name) for name in _LAYERS_ABOVE}
    while folders:
        with os.scandir(folders.pop()) as entries:
            for entry in entries:
                if entry.name.endswith(".py"):
                    found.append((entry.path, entry.stat().st_size, entry.stat().st_mtime_ns))
                elif entry.is_dir() and entry.path not in above and entry.name != "__pycache__":
                    folders.append(entry.path)
    return xxhash.xxh3_128_hexdigest(repr((sorted(found), sys.version, np.__version__, llvmlite.__version__)).encode())


class Saved:
    """The place of one model's plan. `interface` is None unless a sound one was found there."""

    def __init__(self, path: Path, options: object, threads: int) -> None:
        self.path, self._threads, self._started = path.absolute(), threads, time.time()
        self.interface: Interface | None = None
        self._files = [(path.name, store.digest_of(path))]
        limits = sorted(item for item in os.environ.items() if item[0].startswith("NPUTWIN_MAX"))
        identity = (_version(), host_target(), self._files[0][1], path.suffix, options, threads, limits)
        self._key = hashlib.sha256(repr(identity).encode()).hexdigest()[:40]
        with suppress(*UNUSABLE, store.Damaged, Error):  # the last if an eager node no longer suits ONNX's schema
            self._read()

    def _read(self) -> None:
        self._reader = reader = store.Reader(self._key)
        weakref.finalize(self, reader.file.close)
        others, count = json.loads(reader.section().tobytes())
        if not self._are_unchanged(others):
            return
        text, *arrays = (reader.section() for _ in range(1 + count))
        interface, steps, scheduler = decode(text.tobytes(), arrays, _CLASSES)
        for routine, (key, code) in zip(SCHEDULER, scheduler, strict=True):
            adopt(routine, host_target(), key, code)
        for types in (interface.inputs, interface.outputs):
            types[:] = [
                (name, PartialType(x, None if shape is None else tuple(shape))) for name, (x, shape, _) in types
            ]
        self._files, self.route = [*self._files, *others], Route(steps, self._threads)
        self.interface = interface

    def _are_unchanged(self, files: Sequence[tuple[str, str]]) -> bool:
        paths = [self.path.parent / name for name, _ in files]
        return all(x.is_file() and store.digest_of(x) == digest for x, (_, digest) in zip(paths, files, strict=True))

    @contextmanager
    def original(self) -> Iterator[Path]:
        """The model as it was when the session began. The plan is let go."""
        self.interface = None
        del self.route
        if self._are_unchanged(self._files):
            yield self.path
            return
        with tempfile.TemporaryDirectory() as folder:
            for name, _ in self._files:
                (copy := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
                try:
                    self._reader.section().tofile(copy)
                except store.Damaged:
                    raise InvalidInput(f"{self.path}: has changed since it was loaded; load it again") from None
            yield Path(folder, self._files[0][0])

    def keep(self, interface: Interface, steps: Sequence[SavedStep], others: Sequence[str]) -> None:
        """`others` are the files beside the model that it read."""
        paths = [self.path, *(self.path.parent / name for name in others)]

        def have_settled() -> bool:
            return all(max(x.stat().st_ctime, x.stat().st_mtime) < self._started - SETTLED_SECONDS for x in paths)

        def sections(text: bytes, arrays: list[Array]) -> Iterator[Any]:
            digests = [(name, store.digest_of(x)) for name, x in zip(others, paths[1:], strict=True)]
            yield from ([json.dumps([digests, len(arrays)]).encode()], [text], *([x.data] for x in arrays))
            yield from map(store.chunks_of, paths)
            if not have_settled():
                raise store.Damaged

        with suppress(OSError, TypeError):  # the second for an attribute that is not plain data
            size_bytes = sum(x.stat().st_size for x in paths)
            if have_settled() and not any(".." in Path(x).parts for x in others):
                keys = [start_compiling(routine, host_target()) for routine in SCHEDULER]
                text, arrays = encode([interface, steps, [(key, finished_code(key)) for key in keys]], _CLASSES)
                store.write(self._key, sections(text, arrays), size_bytes + sum(x.nbytes for x in arrays))
