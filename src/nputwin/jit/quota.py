"""The processor time that Linux's control groups allow, which a container sees instead of fewer processors."""

import contextlib
import math
import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path, PurePosixPath

MOST_THREADS = 1024


@cache
def processor_quota(root: Path = Path("/")) -> int | None:
    """The tightest quota on this process, in processors and rounded up, or None if it has none."""
    quotas = []
    for folder, names in _groups(root):
        with contextlib.suppress(OSError, ValueError):  # no such file, or the word "max"
            allowed, period = map(int, b" ".join((folder / name).read_bytes() for name in names).split())
            if allowed > 0:
                quotas.append(math.ceil(allowed / period))
    return min(quotas, default=None)


def _groups(root: Path) -> Iterator[tuple[Path, tuple[str, ...]]]:
    """The process's groups and those above them, each with the files that hold its quota and period.

    A container may be told its group's full path and yet have that group mounted as the top, so all levels are tried.
    """
    try:
        lines = (root / "proc/self/cgroup").read_text("utf-8", "surrogateescape").splitlines()
    except OSError:
        return
    for _, controllers, path in (line.split(":", 2) for line in lines):
        group = PurePosixPath(path.lstrip("/"))
        for level in (group, *group.parents):
            if not controllers:
                yield root / "sys/fs/cgroup" / level, ("cpu.max",)
            elif "cpu" in controllers.split(","):
                yield root / "sys/fs/cgroup/cpu" / level, ("cpu.cfs_quota_us", "cpu.cfs_period_us")


def available_threads() -> int:
    """The processors that this process may run on, or as many as its quota of time can keep busy."""
    processors = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(processors, processor_quota() or processors, MOST_THREADS)
