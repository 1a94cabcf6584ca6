"""A search's trials, each made once: here or on a cluster, and not again after a kill."""

import contextlib
import json
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from nputwin.datasets.samples import digest_of


class Trial(NamedTuple):
    narrow: tuple[int, ...]
    """The nodes or layers that are not in float32."""
    samples: tuple[int, ...]
    limit: float | None = None
    """The trial ends at the first sample whose error is above it."""
    rounds_weights: bool = True


Answers = Iterable[tuple[Trial, list[float]]]


class Trials:
    """Each answer is a line of the journal, under a digest of the trial and of all else that decides it."""

    def __init__(self, answer: Callable[[Sequence[Trial]], Answers], journal: Path, digest: str) -> None:
        self._answer, self._journal, self._digest = answer, journal, digest
        self._known: dict[str, list[float]] = {}
        self.made = 0
        for line in journal.read_bytes().splitlines() if journal.is_file() else ():
            with contextlib.suppress(ValueError, TypeError):  # a kill may have cut it short
                key, errors = json.loads(line)
                self._known[key] = list(map(float, errors))

    def _key(self, trial: Trial) -> str:
        return digest_of([self._digest, trial])

    def errors(self, trials: Sequence[Trial]) -> list[list[float]]:
        for trial, errors in self._answer([x for x in trials if self._key(x) not in self._known]):
            self._known[self._key(trial)] = errors
            self.made += 1
            with self._journal.open("a") as file:
                file.write("\n" + json.dumps([self._key(trial), errors]))
        return [self._known[self._key(trial)] for trial in trials]

    def worst(self, narrow: Iterable[int], samples: Sequence[int], limit: float | None = None) -> float:
        return max(self.errors([Trial(tuple(sorted(narrow)), tuple(samples), limit)])[0])
