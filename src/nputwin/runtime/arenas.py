"""The working memory of runs. Each run takes its own from a pool, so a session serves many threads at once."""

import numpy as np

from nputwin.jit.memory import aligned_empty
from nputwin.jit.scheduler import Job


class Workspace:
    """One block: a job, then the table of buffers' addresses, then the threads' scratch and the arena."""

    def __init__(self, size_bytes: int) -> None:
        self.memory = aligned_empty((size_bytes,), np.uint8)
        self.words = self.memory.view(np.int64)
        self.job, self.bases = self.words[: Job.WORDS].data, self.words[Job.WORDS :].data
        self.places = (0, 0, 0)
        """Where the prepared plan has its table and its scratch, and the size of a thread's scratch."""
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
