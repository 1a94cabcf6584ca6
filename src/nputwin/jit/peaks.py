"""The most that this machine computes and reads in a second, measured with the code generator that kernels use."""

import ctypes
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import reduce
from operator import add

import numpy as np

from nputwin.formats import dtypes
from nputwin.jit.compiler import Routine, address_of
from nputwin.jit.function import Function
from nputwin.jit.memory import Pointer
from nputwin.jit.quota import available_threads
from nputwin.jit.target import Target, host_target
from nputwin.jit.vector import fma

_ROUNDS = 4_000_000
_READ_BYTES = 256 << 20
"""Several times the last cache of most processors."""
_LINE_WORDS = 8
_AHEAD_WORDS = 128


def chains(target: Target) -> int:
    """As many independent sums as stay in registers, which hides the latency of a multiply-add."""
    return target.registers - 4


@dataclass(frozen=True)
class MultiplyAdds:
    """`run(address, rounds)`: chain n starts at n and adds the square of a vector in each round. Returns their sum."""

    def emit(self, target: Target) -> Function:
        f, lanes = Function(target, 2), target.vector_bytes // 4
        step, rounds = Pointer.at(f, f.arguments[0], dtypes.float32).load(lanes), f.arguments[1]
        sums = [f.variable(f.constant(number, dtypes.float32, lanes)) for number in range(chains(target))]
        with f.loop(0, rounds):
            for total in sums:
                total.value = fma(step, step, total.value)
        f.finish(reduce(add, (total.value for total in sums)).fold(add).to(dtypes.int64))
        return f


@dataclass(frozen=True)
class Reads:
    """`run(address, words)`: the sum of `streams` consecutive runs of so many int64, which are read side by side."""

    streams: int
    prefetches: bool

    def emit(self, target: Target) -> Function:
        f = Function(target, 2)
        start, words = Pointer.at(f, f.arguments[0], dtypes.int64), f.arguments[1]
        total = f.variable(f.constant(0, dtypes.int64, _LINE_WORDS))
        with f.loop(0, words, _LINE_WORDS) as position:
            for line in (start + (position + words * stream) for stream in range(self.streams)):
                if self.prefetches:
                    (line + _AHEAD_WORDS).prefetch()
                total.value = total.value + line.load(_LINE_WORDS)
        f.finish(total.value.fold(add))
        return f


def callable_for(routine: Routine) -> Callable[[int, int], int]:
    return ctypes.CFUNCTYPE(*[ctypes.c_int64] * 3)(address_of(routine, host_target()))


def _least_seconds(routine: Routine, arguments: Sequence[tuple[int, int]], for_seconds: float) -> float:
    """The best of repeated trials, each of which calls the routine with every pair of arguments at once."""
    function = callable_for(routine)

    def timed(pair: tuple[int, int]) -> tuple[float, float]:
        started = time.perf_counter()
        function(*pair)
        return started, time.perf_counter()

    trials: list[float] = []
    with ThreadPoolExecutor(len(arguments)) as threads:
        while len(trials) < 2 or sum(trials) < for_seconds:
            starts, ends = zip(*threads.map(timed, arguments), strict=True)
            trials.append(max(ends) - min(starts))
    return min(trials)


def flops_per_second(threads: int) -> float:
    """Of float32 fused multiply-adds on registers, each counted as two."""
    target, threads = host_target(), min(threads, available_threads())
    step = np.ones(target.vector_bytes // 4, np.float32)
    flops = 2 * _ROUNDS * chains(target) * step.size
    return threads * flops / _least_seconds(MultiplyAdds(), [(step.ctypes.data, _ROUNDS)] * threads, 0.2)


def read_bytes_per_second(threads: int) -> float:
    """From main memory, in whichever of several patterns this machine reads fastest."""
    threads = min(threads, available_threads())
    parts = np.ones((threads, _READ_BYTES // threads // 8), np.int64)
    rates = []
    for routine in (Reads(streams, prefetches) for streams in (1, 3, 6) for prefetches in (False, True)):
        words = parts.shape[1] // routine.streams // _LINE_WORDS * _LINE_WORDS
        seconds = _least_seconds(routine, [(part.ctypes.data, words) for part in parts], 0.05)
        rates.append(8 * words * routine.streams * threads / seconds)
    return max(rates)
