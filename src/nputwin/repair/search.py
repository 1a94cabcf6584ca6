"""What all searches share: with layers ranked by harm, bisection finds how many must stay wide."""

import bisect
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import onnx

from nputwin.repair.scores import Model, Samples, Score
from nputwin.repair.trials import Trial, Trials

_PLOTTED = 10
_PLOTTED_SAMPLES = 2


class Layer(NamedTuple):
    node: str
    """As the user's quantiser or converter names it."""
    operator: str
    module: str
    reason: str


class Group(NamedTuple):
    harm: float
    """The outputs' error when nothing else is narrow."""
    members: Sequence[int]


@dataclass
class Repair:
    model: onnx.ModelProto
    kept: list[Layer]
    count: int
    """Of the nodes or layers that could be narrow."""
    narrow_share: float
    """Of the multiplications in matmuls and convolutions."""
    searched: Score
    checked: Score
    ranking: list[Layer] = field(default_factory=list)
    rescaled: dict[str, int] = field(default_factory=dict)
    added: set[str] = field(default_factory=set)
    """The nodes that scale results back, which the user's model lacks."""
    curve: list[tuple[float, float]] = field(default_factory=list)
    """Shares of the multiplications that are wide, each with its error on the worst samples."""


class Search(ABC):
    """Over `members`: nodes or layers, by number."""

    samples: Samples
    members: frozenset[int]
    products: Mapping[int, int]
    """The multiplications of the members that are matmuls or convolutions."""
    margins: Sequence[float]
    """Shares of the bound that it aims at in turn, since other samples and other engines give other errors."""
    threads: int | None

    @abstractmethod
    def errors(self, trial: Trial) -> list[float]: ...

    @abstractmethod
    def rank(self, trials: Trials, worst_first: Sequence[int], bound: float) -> list[Group]:
        """In the order in which to keep them."""

    @abstractmethod
    def wide_with(self, groups: Sequence[Group]) -> Collection[int]: ...

    @abstractmethod
    def write(self, wide: Collection[int]) -> onnx.ModelProto: ...

    @abstractmethod
    def explain(self, repair: Repair, trials: Trials, kept: Sequence[Group], ranking: Sequence[Group]) -> None:
        """Add the layers that stay wide, with the reasons."""

    ranks_always = False
    drops_needless = False
    """Whether each kept group is then tried narrow again."""

    def _wide_share(self, wide: Collection[int]) -> float:
        return sum(self.products.get(member, 0) for member in wide) / max(sum(self.products.values()), 1)

    def _narrow_with(self, groups: Sequence[Group]) -> tuple[int, ...]:
        return tuple(sorted(self.members.difference(self.wide_with(groups))))

    def _fewest(self, trials: Trials, ranking: list[Group], samples: Sequence[int], aim: float) -> list[Group]:
        def is_enough(groups: Sequence[Group]) -> bool:
            return trials.worst(self._narrow_with(groups), samples, aim) <= aim

        kept = ranking[: bisect.bisect_left(range(len(ranking)), True, 1, key=lambda n: is_enough(ranking[:n]))]
        for group in reversed(kept[:-1]) if self.drops_needless else ():
            if is_enough(fewer := [x for x in kept if x is not group]):
                kept = fewer
        return kept

    def run(self, trials: Trials, bound: float, plots: bool = False) -> Repair:
        """The last attempt, whose errors are within the bound if any attempt's were.

        A held-out sample that fails an attempt is searched on in the next, which is checked on the others.
        """
        seen, held_out = list(self.samples.seen), list(self.samples.held_out)
        for aim in (margin * bound for margin in self.margins):
            errors = [x for (x,) in trials.errors([Trial(self._narrow_with([]), (number,)) for number in seen])]
            worst_first = tuple(number for _, number in sorted(zip(errors, seen, strict=True), reverse=True))
            ranking = self.rank(trials, worst_first, bound) if self.ranks_always or max(errors) > aim else []
            kept = self._fewest(trials, ranking, worst_first, aim) if max(errors) > aim else []
            run = Model(written := self.write(wide := self.wide_with(kept)), self.threads)
            searched, checked = (self.samples.score(run, part) for part in (seen, held_out))
            if max(searched.error, checked.error) <= bound:
                break
            if checked.error > bound and len(held_out) > 1:
                seen.append(held_out.pop(int(np.argmax(self.samples.errors(run, held_out)))))
        repair = Repair(written, [], len(self.members), 1 - self._wide_share(wide), searched, checked)
        self.explain(repair, trials, kept, ranking)
        if plots:
            repair.curve = self._curve(trials, ranking or self.rank(trials, worst_first, bound), worst_first)
        return repair

    def _curve(self, trials: Trials, ranking: list[Group], worst_first: tuple[int, ...]) -> list[tuple[float, float]]:
        counts = sorted({round(count) - 1 for count in np.geomspace(1, max(len(ranking), 1), _PLOTTED)})
        found = trials.errors([Trial(self._narrow_with(ranking[:n]), worst_first[:_PLOTTED_SAMPLES]) for n in counts])
        return [(self._wide_share(self.wide_with(ranking[:n])), max(x)) for n, x in zip(counts, found, strict=True)]
