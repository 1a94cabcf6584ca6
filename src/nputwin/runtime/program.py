"""Running a source graph: choosing or making the segments that suit each run's inputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from nputwin.dialects.inference import Whole
from nputwin.dialects.operator import Subgraph
from nputwin.dialects.registry import Call
from nputwin.errors import LimitExceeded
from nputwin.formats.dtypes import Array
from nputwin.graph.core import Graph, Value
from nputwin.graph.source import SourceGraph, SourceNode
from nputwin.graph.types import PartialType
from nputwin.ops.trace import Precision
from nputwin.runtime.eager import EagerStep
from nputwin.runtime.engine import Bound, Engine, Executable, StepSummary
from nputwin.runtime.locks import fork_safe_lock
from nputwin.runtime.segments import Conditions, lower_segment

_MOST_SEGMENTS = 32
_MOST_SHAPES = 256
"""For each stage. The oldest are dropped, so that memory stays flat under ever new shapes."""


def out_of_memory(error: MemoryError) -> LimitExceeded:
    return LimitExceeded(f"the run needs more memory than is free: {error}")


class _Segment(NamedTuple):
    conditions: Conditions
    executable: Executable | EagerStep
    stop: int
    outputs: dict[str, PartialType]


class _Ready(NamedTuple):
    bound: Bound
    outputs: list[str]
    following: _Stage | None


class Program:
    """Some nodes of a source graph, in order, and the values that are wanted from them."""

    def __init__(
        self,
        calls: Sequence[Call],
        constants: Mapping[str, Value],
        wanted: Sequence[str],
        engine: Engine,
        precision: Mapping[SourceNode, Precision] | None = None,
        lowered: Whole | None = None,
    ) -> None:
        self.lowered = lowered
        self.calls, self.constants, self.wanted, self.engine = calls, constants, wanted, engine
        self.precision = precision or {}
        self.planning = fork_safe_lock()
        self._last_use = {name: position for position, call in enumerate(calls) for name in call.node.reads}
        self._wanted = set(wanted)
        self._attributes = {graph for call in calls for graph in call.node.subgraphs.values()}
        self._stages: dict[int, dict[object, _Stage]] = {}
        self._bodies: dict[SourceGraph, Program] = {}

    def for_body(self, body: Subgraph) -> Program:
        """The program of one of its nodes' graphs, which shares its weights."""
        graph = body.graph
        constants = {name: self.constants[name] for name in graph.captures if name in self.constants} | body.constants
        program = Program(body.calls, constants, list(graph.outputs), self.engine, self.precision)
        return self._bodies.setdefault(graph, program) if graph in self._attributes else program

    def needs(self, name: str, start: int) -> bool:
        """Whether a value is wanted, or is read from node `start` on."""
        return name in self._wanted or self._last_use.get(name, -1) >= start

    def stage(self, start: int, types: Mapping[str, PartialType]) -> _Stage | None:
        """What runs from node `start` on, given values of these types. A type's shape gives at least the rank."""
        if start == len(self.calls):
            return None
        live = {name: type_ for name, type_ in types.items() if self._last_use.get(name, -1) >= start}
        with self.planning:
            key, stages = tuple(live.items()), self._stages.setdefault(start, {})
            if key not in stages:  # a plan that is tied to numbers hands on fixed extents, so types too can be ever new
                if len(stages) >= _MOST_SHAPES:
                    del stages[next(iter(stages))]
                stages[key] = _Stage(self, start, live)
            return stages[key]

    def whole(self, stage: _Stage | None, arrays: Mapping[str, Any]) -> tuple[Bound, list[str], list[str]] | None:
        """One plan with the names of its inputs and outputs, if that is all there is to a run on arrays like these."""
        ready = stage and not stage.eager and stage.ready_for([arrays[name] for name in stage.tensors])
        if stage is None or not isinstance(ready, _Ready) or ready.following or stage.inputs_read:
            return None
        return (
            (ready.bound, list(stage.tensors), ready.outputs) if sorted(ready.outputs) == sorted(self.wanted) else None
        )

    def run(
        self,
        stage: _Stage | None,
        arrays: dict[str, Any],
        out: Mapping[str, Array],
        summaries: list[StepSummary] | None = None,
    ) -> list[Any]:
        """Run from `stage` on. With `summaries`, collect the steps, and run only those that later plans depend on."""
        made: set[str] = set()
        try:
            while stage is not None:
                inputs = [arrays[name] for name in stage.tensors]
                ready = stage.eager or stage.ready_for(inputs)
                if isinstance(ready, EagerStep):
                    stage = self.stage(stage.start + 1, stage.types | ready.run(arrays, summaries))
                    continue
                bound, names, stage = ready
                if summaries is not None:
                    summaries += bound.summaries()
                    if stage is None:
                        return []
                arrays.update(zip(names, bound.run(inputs, list(map(out.get, names))), strict=True))
                made.update(names)
        except MemoryError as error:
            raise out_of_memory(error) from None
        results = []  # a sequence is shared as it is, since no operator changes one
        for name in self.wanted:  # the caller owns every result, so one that is not new is copied
            array: Any = arrays[name] if name in arrays else self.constants[name].data
            results.append(array if name in made or array is None or isinstance(array, list) else array.copy())
            made.discard(name)
        return results


class _Stage:
    """A place in the program with known element types and ranks, and the segments that have started there."""

    def __init__(self, program: Program, start: int, types: dict[str, PartialType]) -> None:
        self._program, self.start, self.types = program, start, types
        self.tensors = {name: type_ for name, type_ in types.items() if not type_.containers}
        call = program.calls[start]
        has_containers = any(types[name].containers for name in call.node.inputs if name in types)
        self.eager = EagerStep(program, call, types) if call.operator.eager or has_containers else None
        self._segments: list[_Segment] = []
        self.inputs_read: list[int] = []
        self._ready: dict[object, _Ready | EagerStep] = {}

    def _key(self, inputs: Sequence[Array]) -> object:
        return *[x.shape for x in inputs], *[(i, np.asarray(inputs[i]).tobytes()) for i in self.inputs_read]

    def ready_for(self, inputs: Sequence[Array]) -> _Ready | EagerStep:
        ready = self._ready.get(self._key(inputs))
        if ready is not None:
            return ready
        with self._program.planning:
            ready = self._bind(inputs)
            if len(self._ready) >= _MOST_SHAPES:
                del self._ready[next(iter(self._ready))]
            self._ready[self._key(inputs)] = ready
            return ready

    def _bind(self, inputs: Sequence[Array]) -> _Ready | EagerStep:
        for segment in reversed(self._segments):
            if (bindings := segment.conditions.bindings_for(inputs)) is not None:
                break
        else:
            segment = self._new_segment(inputs)
            bindings = segment.conditions.bindings_for(inputs)
            assert bindings is not None
        if isinstance(segment.executable, EagerStep):
            return segment.executable
        following = self._program.stage(segment.stop, self.types | segment.outputs)
        return _Ready(segment.executable.bind(bindings), list(segment.outputs), following)

    def _new_segment(self, inputs: Sequence[Array]) -> _Segment:
        program, engine = self._program, self._program.engine
        if program.lowered is not None:
            nodes, values = program.lowered
            made = {
                x: values[x]
                for call in program.calls
                for x in call.node.outputs
                if x and program.needs(x, len(program.calls))
            }
            whole = Graph([values[name] for name in self.tensors], nodes, list(made.values()))
            types = {name: PartialType(*value.type) for name, value in made.items()}
            self._segments = [_Segment(Conditions(), engine.prepare(whole), len(program.calls), types)]
            return self._segments[0]
        graph, conditions, count, outputs, body = lower_segment(
            (program.calls[position] for position in range(self.start, len(program.calls))),
            lambda name, count: program.needs(name, self.start + count),
            self.tensors,
            inputs,
            program.constants,
            program.precision,
            engine.symbolic,
        )
        alone = None if body is None else EagerStep(program, program.calls[self.start], self.types, body)
        segment = _Segment(conditions, alone or engine.prepare(graph), self.start + count, outputs)
        self._segments = [*self._segments[1 - _MOST_SEGMENTS :], segment]
        self.inputs_read = sorted(conditions.inputs_read.union(self.inputs_read))
        return segment
