"""The worker threads that all sessions share. They are Python's threads, but work and spin in native code."""

import ctypes
import os
import sys
import threading
from ctypes import c_int64
from queue import SimpleQueue
from typing import NamedTuple

import numpy as np

from nputwin.errors import InvalidInput
from nputwin.jit.compiler import address_of
from nputwin.jit.quota import MOST_THREADS, available_threads
from nputwin.jit.scheduler import LINE_WORDS, UNFINISHED, Caller, Job, Worker
from nputwin.jit.target import host_target


class Stretch(NamedTuple):
    """Consecutive steps, which run as one native call. Its numbers are converted beforehand, to save time."""

    steps_address: c_int64
    tickets: c_int64
    helpers: c_int64


def thread_count(threads: int | None) -> int:
    """A caller's choice, checked."""
    if threads is not None and (type(threads) is not int or not 1 <= threads <= MOST_THREADS):
        raise InvalidInput(f"threads must be None or an integer from 1 to {MOST_THREADS}, not {threads!r}")
    return threads or available_threads()


def _give_way_address() -> int:
    if sys.platform == "win32":
        return ctypes.cast(ctypes.windll.kernel32.SwitchToThread, ctypes.c_void_p).value or 0
    return ctypes.cast(ctypes.CDLL(None).sched_yield, ctypes.c_void_p).value or 0


class Pool:
    def __init__(self) -> None:
        word, target = c_int64, host_target()
        self._run = ctypes.CFUNCTYPE(word, *[word] * 7)(address_of(Caller(), target))
        self._serve_natively = ctypes.CFUNCTYPE(word, word, word)(address_of(Worker(), target))
        self._give_way = c_int64(_give_way_address())
        self._mailboxes = np.zeros((MOST_THREADS, LINE_WORDS), np.int64)
        self._address = c_int64(self._mailboxes.ctypes.data)
        self._alarms: list[SimpleQueue[None]] = []  # Ctrl-C can leave an Event locked, but not one of these
        self._growing = threading.Lock()

    def run(self, job: memoryview, address: int, stretch: Stretch, rounds: int = 1) -> int:
        """Run to the end or the first fault, and return that or 0. Afterwards no thread is using the job."""
        steps, tickets, helpers = stretch
        if helpers:
            self._rouse(helpers.value)
        try:
            fault = UNFINISHED
            while fault == UNFINISHED:
                fault = self._run(address, steps, tickets, rounds, helpers, self._address, self._give_way)
        except BaseException:
            job[Job.STOP] = 1
            self._run(address, steps, 0, 0, helpers, self._address, self._give_way)  # no tickets, in case it had ended
            raise
        return fault

    def _rouse(self, helpers: int) -> None:
        with self._growing:
            while (worker := len(self._alarms)) < helpers:
                # Listed first: after Ctrl-C, a mailbox without a worker is harmless, and one with two is not.
                self._alarms.append(SimpleQueue())
                try:
                    threading.Thread(target=self._serve, args=(worker,), name=f"nputwin-{worker}", daemon=True).start()
                except RuntimeError:  # the system allows no more threads, and fewer can do the same job
                    self._alarms.pop()
                    break
        for alarm in self._alarms[:helpers]:
            if alarm.empty():
                alarm.put(None)

    def _serve(self, worker: int) -> None:
        """The alarm rings for a worker that is awake too: it may be about to sleep, and must then spin once more."""
        while True:
            self._serve_natively(self._mailboxes[worker].ctypes.data, self._give_way)
            self._alarms[worker].get()


_pools: list[Pool] = []


def shared_pool() -> Pool:
    """Threads that arrive together may each make a pool, but all use the first, so no other starts workers."""
    if not _pools:
        _pools.append(Pool())
    return _pools[0]


if hasattr(os, "register_at_fork"):  # a child has none of its parent's threads
    os.register_at_fork(after_in_child=_pools.clear)
