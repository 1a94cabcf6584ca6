"""Timing contestants in turn, so that a noisy machine treats them alike."""

import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

US = "nputwin"

checking_only = False
"""Whether this run only shows that the cases work, and so repeats nothing."""

_WATCH_SECONDS = 0.025
"""Longer than a tick of the clock by which Linux counts other threads' time."""


@dataclass
class Result:
    """Each contestant's seconds or bytes in each round. `limit` is the most that ours may be of the best peer's."""

    case: str
    rounds: dict[str, list[float]]
    limit: float | None = None
    unit: str = "ms"
    """What the table shows them in: "ms", "µs" or "MB"."""
    is_share: bool = False
    """Whether the peer is a limit of the machine, so that the table gives the share of it that we reach."""
    aside: dict[str, float | None] = field(default_factory=dict)
    """Contestants that are not peers. One that has a limit here is another way to meet the target."""
    note: str = ""

    def median(self, contestant: str) -> float:
        return statistics.median(self.rounds[contestant])

    @property
    def best_peer(self) -> str:
        return min((name for name in self.rounds if name != US and name not in self.aside), key=self.median)

    def ratios_to(self, contestant: str) -> list[float]:
        return sorted(ours / theirs for ours, theirs in zip(self.rounds[US], self.rounds[contestant], strict=True))

    @property
    def ratios(self) -> list[float]:
        return self.ratios_to(self.best_peer)

    @property
    def is_met(self) -> bool:
        limits = {self.best_peer: self.limit, **self.aside}
        return any(limit and statistics.median(self.ratios_to(name)) <= limit for name, limit in limits.items())


def geometric_mean(case: str, results: list[Result], limit: float) -> Result:
    """Rounds are matched by the rank of their ratios, so the median ratio is the mean of the cases' median ratios."""
    pairs = [sorted(zip(x.rounds[US], x.rounds[x.best_peer], strict=True), key=lambda p: p[0] / p[1]) for x in results]
    rounds = {
        name: [statistics.geometric_mean(pair[side] for pair in rank) for rank in zip(*pairs, strict=True)]
        for side, name in enumerate((US, "the faster on each"))
    }
    return Result(case, rounds, limit)


def count(repeats: int) -> int:
    return 1 if checking_only else repeats


def seconds(function: Callable[[], object]) -> float:
    started = time.perf_counter()
    function()
    return time.perf_counter() - started


def rest() -> None:
    """Wait until the previous contestant's idle threads are seen to have stopped spinning."""
    for _ in range(400):
        before = time.process_time()
        time.sleep(_WATCH_SECONDS)
        if time.process_time() - before < _WATCH_SECONDS / 20:
            return
    raise RuntimeError("a library's idle threads never stop spinning, so nothing can be timed beside it")


def interleave(
    contestants: Mapping[str, Callable[[], object]], rounds: int = 9, runs: int = 5, warms: bool = True
) -> dict[str, list[float]]:
    """The median of each turn's runs. If `warms`, a run that is not timed comes first and wakes the threads."""
    times: dict[str, list[float]] = {name: [] for name in contestants}
    for _ in range(count(rounds)):
        for name, function in contestants.items():
            rest()
            if warms and not checking_only:
                function()
            times[name].append(statistics.median(seconds(function) for _ in range(count(runs))))
    return times
