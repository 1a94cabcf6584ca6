"""The working memory of runs. Each run takes its own from a pool, so a session serves many threads at once."""

import contextlib
import weakref
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from nputwin.formats.dtypes import Array
from nputwin.graph.dims import round_up
from nputwin.jit.memory import aligned_empty
from nputwin.jit.scheduler import Job

_MOST_IDLE_RESULTS = {range(1 << 16, 1 << 19): 128, range(1 << 19, 1 << 22): 16, range(1 << 22, (1 << 26) + 1): 4}
"""By their bytes. A language model's caches are many of middling size."""


class Workspace:
    """One block: a job, the buffers' addresses, the list of the run's arrays, the threads' scratch and the arena."""

    def __init__(self, size_bytes: int) -> None:
        self.memory = aligned_empty((size_bytes,), np.uint8)
        self.words = self.memory.view(np.int64)
        self.job, self.arrays = self.words[: Job.WORDS].data, self.words[:0].data
        self.address: int = self.memory.ctypes.data
        self.prepared_for: object = None


class Workspaces:
    def __init__(self) -> None:
        self._idle: list[Workspace] = []

    def take(self, size_bytes: int) -> Workspace:
        try:
            workspace = self._idle.pop()
        except IndexError:
            return Workspace(size_bytes)
        # Growing by a margin spares a decoding loop a new block for every token.
        return workspace if workspace.memory.size >= size_bytes else Workspace(size_bytes + size_bytes // 256 * 64)

    def give_back(self, workspace: Workspace) -> None:
        self._idle.append(workspace)


class Results:
    """Takes back the memory of large results that their owners have dropped.

    The system would clear fresh pages for each, which takes as long as a simple kernel does.
    """

    def __init__(self) -> None:
        self._idle = {sizes: deque[Array](maxlen=most) for sizes, most in _MOST_IDLE_RESULTS.items()}

    def maker(self, size_bytes: int) -> Callable[[tuple[int, ...], Any], Array]:
        """Sizes are rounded up by at most a sixteenth, so that a result that grows with each run finds a block."""
        for sizes, idle in self._idle.items():
            if size_bytes in sizes:
                return partial(_recycled, idle, int(round_up(size_bytes, 1 << size_bytes.bit_length() - 5)))
        return np.empty


def _recycled(idle: deque[Array], size_bytes: int, shape: tuple[int, ...], dtype: Any) -> Array:
    block = _take(idle, size_bytes)
    holder = np.frombuffer(block.data, np.uint8)  # every view refers to this, since its own base is no array
    weakref.finalize(holder, idle.append, block).atexit = False
    return np.ndarray(shape, dtype, holder)


def _take(idle: deque[Array], size_bytes: int) -> Array:
    with contextlib.suppress(IndexError):  # another thread took the last
        for _ in range(len(idle)):
            if (block := idle.pop()).size == size_bytes:
                return block
            idle.appendleft(block)
    return aligned_empty((size_bytes,), np.uint8)
