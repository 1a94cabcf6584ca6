"""From the description of a routine to the address of its machine code."""

import contextlib
import hashlib
import os
import sys
import threading
from collections import Counter, deque
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any, Protocol

import llvmlite

from nputwin.jit import cache as disk
from nputwin.jit.function import ENTRY, Function
from nputwin.jit.llvm import compile_function, link
from nputwin.jit.quota import available_threads
from nputwin.jit.target import Target


class Routine(Protocol):
    """An immutable description. Its `repr` and its equality cover everything that its code depends on."""

    def emit(self, target: Target) -> Function: ...

    def __hash__(self) -> int: ...


counts: Counter[str] = Counter()
"""How many routines this process has "compiled", and how many it has "read" from disk."""

_MOST_HELPERS = 6
"""Writing a routine takes about a sixth as long as compiling it, so more would wait."""
_SWITCH_SECONDS = 1e-4


class _Job:
    """Whichever thread asks first compiles it, and any other waits."""

    def __init__(self, function: Function) -> None:
        self._function, self._lock, self._code = function, threading.RLock(), b""

    def code(self) -> bytes:
        with self._lock:
            self._code = self._code or compile_function(self._function)
            return self._code


_keys: dict[tuple[Routine, Target], str] = {}
_loaded: dict[str, Any] = {}
_codes: dict[str, bytes] = {}
_jobs: dict[str, _Job] = {}
_waiting: deque[_Job] = deque()
_helpers: list[threading.Thread] = []
_lock = threading.RLock()


def _before_fork() -> None:
    """A child that was forked during a compile would find LLVM's locks taken for ever."""
    _lock.acquire()
    _waiting.clear()
    for helper in _helpers:
        helper.join()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_lock.release, after_in_child=_lock._at_fork_reinit)  # type: ignore[attr-defined]


def address_of(routine: Routine, target: Target) -> int:
    """The routine's entry point. It stays valid for the life of the process."""
    key = start_compiling(routine, target)
    return load(key, finished_code(key))


def code_of(routine: Routine, target: Target) -> bytes:
    """Object code, or PTX for a GPU."""
    return finished_code(start_compiling(routine, target))


def load(key: str, code: bytes) -> int:
    """The entry point of the object code that has this key."""
    with _lock:
        if key not in _loaded:
            _loaded[key], _codes[key] = link(code, key), code
        return _loaded[key][ENTRY]


def start_compiling(routine: Routine, target: Target) -> str:
    """The key of its code. Unless that is cached, other threads compile it while the caller goes on."""
    if (key := _keys.get((routine, target))) is None:
        text = f"{_generator_version()} {target} {routine!r}"
        key = _keys[routine, target] = hashlib.sha256(text.encode()).hexdigest()[:40]
    with _lock:
        if key in _codes or key in _jobs:
            return key
        if (code := disk.read(key)) is not None:
            counts["read"] += 1
            _codes[key] = code
            return key
        _jobs[key] = _Job(routine.emit(target))
        _waiting.append(_jobs[key])
        _helpers[:] = [helper for helper in _helpers if helper.is_alive()]
        if len(_helpers) < min(available_threads() - 1, _MOST_HELPERS):
            with contextlib.suppress(RuntimeError):  # the system allows no more threads
                (helper := threading.Thread(target=_compile_waiting, name="nputwin-llvm")).start()
                _helpers.append(helper)
    return key


def adopt(routine: Routine, target: Target, key: str, code: bytes) -> None:
    """Take code that this same version compiled in another process. Its key then need not be worked out."""
    _codes[key], _keys[routine, target] = code, key


def finished_code(key: str) -> bytes:
    with _lock:
        if key not in _codes:
            _compile_waiting()
            _codes[key] = _jobs[key].code()
            del _jobs[key]
            counts["compiled"] += 1
            disk.write(key, _codes[key])
        return _codes[key]


def _compile_waiting() -> None:
    """Until none is left. A failure is met again by the thread that wants the code."""
    with contextlib.suppress(IndexError, RuntimeError, MemoryError):
        while True:
            _waiting.popleft().code()


@contextlib.contextmanager
def helpers_served_promptly() -> Iterator[None]:
    """For busy Python code. A helper needs the GIL between its calls of LLVM, and would wait 5 ms for each."""
    usual = sys.getswitchinterval()
    is_long = usual > 2 * _SWITCH_SECONDS  # if not, another thread may have shortened it, and will put it back
    try:
        if is_long:
            sys.setswitchinterval(_SWITCH_SECONDS)
        yield
    finally:
        if is_long:
            sys.setswitchinterval(usual + 1e-7)  # Python rounds it down to microseconds


@cache
def _generator_version() -> str:
    """A digest of the code that writes kernels, so that no cached kernel outlives a change to it."""
    digest, package = hashlib.sha256(llvmlite.__version__.encode()), Path(__file__).parent.parent
    for layer in ("formats", "ops", "jit", "kernels"):
        for path in sorted((package / layer).rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()
