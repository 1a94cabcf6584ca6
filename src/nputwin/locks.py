"""Locks that a forked child finds open, though the thread that held one is not there to release it."""

import os
import threading
import weakref

_locks: "weakref.WeakSet[threading.RLock]" = weakref.WeakSet()


def fork_safe_lock() -> "threading.RLock":
    """For work that can be dropped half done, as planning can."""
    _locks.add(lock := threading.RLock())
    return lock


def _open_all() -> None:
    for lock in _locks:
        lock._at_fork_reinit()  # type: ignore[attr-defined]


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_open_all)
