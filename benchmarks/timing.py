"""Timing contestants in turn, so that a noisy machine treats them alike."""

import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

US = "nputwin"

_REST_SECONDS = 0.25
"""Long enough for the previous contestant's idle threads to stop spinning."""


@dataclass
class Result:
    """Median seconds of each round for each contestant. `limit` is the most that our time may be of the best peer's."""

    case: str
    rounds: dict[str, list[float]]
    limit: float | None = None

    def median(self, contestant: str) -> float:
        return statistics.median(self.rounds[contestant])

    @property
    def best_peer(self) -> str:
        return min((name for name in self.rounds if name != US), key=self.median)

    @property
    def ratios(self) -> list[float]:
        return sorted(ours / theirs for ours, theirs in zip(self.rounds[US], self.rounds[self.best_peer], strict=True))


def seconds(function: Callable[[], object]) -> float:
    started = time.perf_counter()
    function()
    return time.perf_counter() - started


def interleave(
    contestants: Mapping[str, Callable[[], object]], rounds: int = 9, runs: int = 5
) -> dict[str, list[float]]:
    times: dict[str, list[float]] = {name: [] for name in contestants}
    for _ in range(rounds):
        for name, function in contestants.items():
            time.sleep(_REST_SECONDS)
            function()
            times[name].append(statistics.median(seconds(function) for _ in range(runs)))
    return times
