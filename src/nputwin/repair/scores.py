"""How far a changed model's outputs are from the float32 model's, on the user's samples."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from nputwin.compare.metrics import Metrics, measure
from nputwin.dialects.readers import read_model
from nputwin.formats import dtypes
from nputwin.formats.dtypes import Array
from nputwin.graph.source import SourceGraph
from nputwin.graph.types import PartialType
from nputwin.runtime.runner import Runner, make_engine

Feed = dict[str, Any]
Outputs = Mapping[str, Array]
Run = Callable[[Feed], Outputs]
Metric = Callable[[Outputs, Outputs, Feed], float]
"""From the float32 outputs, the mixed model's and the sample, to an error."""

_HELD_OUT = 4
"""One sample in so many is only used to check the result."""


class Model:
    """A loaded model that rounds at every node, as a device does."""

    def __init__(self, model: object, threads: int | None) -> None:
        graph = model if isinstance(model, SourceGraph) else read_model(model)
        self._runner = Runner(graph, make_engine("compiled", threads, strict=True))
        self.types: Mapping[str, PartialType] = self._runner.types
        self.floats = {name for name, x in self.types.items() if x.dtype is dtypes.float32 and not x.containers}

    def __call__(self, feed: Feed) -> dict[str, Array]:
        names = tuple(self._runner.graph.outputs)
        return dict(zip(names, self._runner.run(names, feed), strict=True))


class Score(NamedTuple):
    error: float
    cosine: float
    top1: float
    """The share of rows whose largest element is in the same place."""
    median: float
    """Of the errors. One far below the worst warns that an unseen input may be worse still."""


def _measured(ours: Array, theirs: Array) -> Metrics:
    return measure(np.asarray(ours, np.float64), np.asarray(theirs, np.float64), dtypes.float32)


def relative_l2(expected: Outputs, found: Outputs, sample: Feed) -> float:
    def one(ours: Array, theirs: Array) -> float:
        return _measured(ours, theirs).relative_l2 if ours.shape == theirs.shape else math.inf

    return max(one(found[name], x) for name, x in expected.items())


class Samples:
    """The inputs with their float32 outputs, by number."""

    def __init__(self, original: Run, feeds: Sequence[Feed], metric: Metric) -> None:
        self.feeds, self._golden, self._metric = feeds, list(map(original, feeds)), metric
        self.held_out = tuple(range(len(feeds))[::-_HELD_OUT])
        self.seen = tuple(number for number in range(len(feeds)) if number not in self.held_out)

    def error(self, number: int, found: Outputs) -> float:
        error = self._metric(self._golden[number], found, self.feeds[number])
        return float(error) if math.isfinite(error) else math.inf

    def errors(self, run: Run, numbers: Iterable[int], limit: float | None = None) -> list[float]:
        """As far as the first that is above the limit."""
        errors = []
        for number in numbers:
            errors.append(self.error(number, run(self.feeds[number])))
            if limit is not None and errors[-1] > limit:
                break
        return errors

    def score(self, run: Run, numbers: Iterable[int]) -> Score:
        errors, cosines, agreements = [], [1.0], []
        for number in numbers:
            errors.append(self.error(number, found := run(self.feeds[number])))
            for name, theirs in self._golden[number].items():
                if (ours := found[name]).shape == theirs.shape and ours.dtype.kind == "f" and ours.size and ours.ndim:
                    cosines.append(_measured(ours, theirs).cosine)
                    agreements.append(np.mean(ours.argmax(-1) == theirs.argmax(-1)))
        return Score(max(errors), float(np.min(cosines)), float(np.mean(agreements or [1])), float(np.median(errors)))
