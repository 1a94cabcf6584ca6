"""Timing each step of a run, by making every launch a native call of its own. Other runs pay nothing for this."""

import functools
import itertools
import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from time import perf_counter
from typing import Any, NamedTuple

from nputwin.dialects.operator import Call
from nputwin.formats.dtypes import Array
from nputwin.graph.bindings import Bindings
from nputwin.graph.core import Graph
from nputwin.graph.source import SourceGraph
from nputwin.ops.core import CORE
from nputwin.planner.plan import KernelStep, NumPyStep, source_names
from nputwin.runtime.cpu.bound import BoundPlan
from nputwin.runtime.cpu.engine import CompiledEngine, LinkedPlan
from nputwin.runtime.engine import Executable, StepSummary
from nputwin.runtime.profiling.roofline import bytes_of, flops_of
from nputwin.runtime.runner import Runner
from nputwin.runtime.summaries import summarise


@dataclass(eq=False)
class Step:
    """What is timed as one: the launches of a fused group, a NumPy step, or a node that runs between segments."""

    summary: StepSummary
    flops: int = 0
    bytes: int = 0


class Event(NamedTuple):
    step: Step
    start: float
    stop: float


class Run(NamedTuple):
    start: float
    stop: float
    events: list[Event]


class Cost(NamedTuple):
    """Of all the calls that one run makes of a step; several, in a loop's body."""

    step: Step
    calls: int
    seconds: float


def profile(
    graph: SourceGraph, arrays: dict[str, Any], threads: int, strict: bool, runs: int
) -> tuple[list[Cost], Run]:
    """Each step's median cost in the order that they first run, and the run whose own time is the median."""
    runner, timed = _TimedRunner(graph, engine := _TimedEngine(threads, strict)), []
    for _ in range(runs + 1):
        engine.events, start = [], perf_counter()
        runner.run(tuple(graph.outputs), arrays)
        timed.append(Run(start, perf_counter(), engine.events))
    del timed[0]  # it planned and compiled
    typical = sorted(timed, key=lambda run: run.stop - run.start)[runs // 2]
    seconds: dict[Step, list[float]] = {event.step: [0.0] * runs for run in timed for event in run.events}
    for number, run in enumerate(timed):
        for step, start, stop in run.events:
            seconds[step][number] += stop - start
    calls = Counter(event.step for event in typical.events)
    return [Cost(step, count, statistics.median(seconds[step])) for step, count in calls.items()], typical


class _TimedEngine(CompiledEngine):
    def __init__(self, threads: int, strict: bool) -> None:
        super().__init__(threads, strict)
        self.events: list[Event] = []

    def prepare(self, graph: Graph) -> Executable:
        executable = super().prepare(graph)
        return _TimedExecutable(executable, self) if isinstance(executable, LinkedPlan) else executable


class _TimedExecutable(NamedTuple):
    linked: LinkedPlan
    engine: _TimedEngine

    def bind(self, bindings: Bindings) -> BoundPlan:
        return _TimedPlan(self.linked, bindings, self.engine)


class _TimedActions(list[Any]):
    """A plan's actions, which note when the run takes the first of each step and when it comes back after the last."""

    def __init__(self, steps: Sequence[tuple[Step, list[Any]]], engine: _TimedEngine) -> None:
        super().__init__(action for _, actions in steps for action in actions)
        self._steps, self._engine = steps, engine

    def __iter__(self) -> Iterator[Any]:
        for step, actions in self._steps:
            start = perf_counter()
            yield from actions
            self._engine.events.append(Event(step, start, perf_counter()))


class _TimedPlan(BoundPlan):
    def __init__(self, linked: LinkedPlan, bindings: Bindings, engine: _TimedEngine) -> None:
        self._launches: list[Any] = []
        super().__init__(linked, bindings)
        launches, hosted, steps = iter(self._launches), (x for x in linked.image.steps if not isinstance(x, int)), []
        described = zip(linked.plan.steps, summarise(linked.plan, bindings), strict=True)
        for _, together in itertools.groupby(described, lambda pair: _identity(pair[0])):
            parts, (summary, *_) = zip(*together, strict=True)
            step = Step(_named(summary, parts[0]), flops_of(parts[0], bindings), bytes_of(parts[0], bindings))
            steps.append((step, [next(hosted if isinstance(part, NumPyStep) else launches) for part in parts]))
        self._actions = _TimedActions(steps, engine)

    def _stretch(self, rows: Array) -> Any:
        for number in range(len(rows)):
            self._launches.append(super()._stretch(rows[number : number + 1]))
        return self._launches[-1]


def _named(summary: StepSummary, step: KernelStep | NumPyStep) -> StepSummary:
    """A step that only copies, or fills with a number that many nodes share, is named after what it helps to make."""
    if any(node.source and CORE[node.op].kind != "source" for node in step.nodes):
        return summary
    return summary._replace(sources=source_names([x.producer for x in step.results if x.producer]) or summary.sources)


def _identity(step: KernelStep | NumPyStep) -> int:
    """The same for the launches that share a group, such as packing and multiplying."""
    return id(step.groups[0] if isinstance(step, KernelStep) else step)


class _TimedRunner(Runner):
    """Also times the nodes that no plan holds, because their shapes depend on data."""

    def __init__(self, graph: SourceGraph, engine: _TimedEngine) -> None:
        super().__init__(graph, engine)
        for node, call in self._calls.items():
            if call.operator.eager and not node.subgraphs:
                self._calls[node] = _timed(call, engine)


def _timed(call: Call, engine: _TimedEngine) -> Call:
    step = Step(StepSummary(call.node.op_type, "", [call.node.label], "its shape depends on data"))

    @functools.wraps(call.operator.function)
    def function(*operands: Any, **attributes: Any) -> Any:
        start = perf_counter()
        returned = call.operator.function(*operands, **attributes)
        engine.events.append(Event(step, start, perf_counter()))
        return returned

    return call._replace(operator=replace(call.operator, function=function))
