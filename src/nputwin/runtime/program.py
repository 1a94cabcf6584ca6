"""Running a source graph: choosing or making the segments that suit each run's inputs."""

from __future__ import annotations

import weakref
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from nputwin.dialects.operator import Call, Subgraph
from nputwin.formats.dtypes import Array
from nputwin.formats.precision import Precision
from nputwin.graph.conditions import Conditions
from nputwin.graph.core import Graph, Value
from nputwin.graph.source import SourceGraph, SourceNode
from nputwin.graph.types import PartialType
from nputwin.locks import fork_safe_lock
from nputwin.lowering.inference import Whole
from nputwin.lowering.segments import as_lowered_at_load, lower_segment
from nputwin.runtime.cache import Cache
from nputwin.runtime.collector import collector_paused
from nputwin.runtime.eager import EagerStep
from nputwin.runtime.engine import Bound, Engine, Executable, StepSummary
from nputwin.runtime.fast_path import out_of_memory

_MOST_SEGMENTS = 32


class _Segment(NamedTuple):
    conditions: Conditions
    executable: Executable | EagerStep
    stop: int
    outputs: dict[str, PartialType]


class Ready(NamedTuple):
    bound: Bound
    outputs: list[str]
    following: Stage | None
    segment: _Segment


Taken = list[tuple["Stage", "Ready | EagerStep"]]
"""The steps of one run."""


class Program:
    """Some nodes of a source graph, in order, and the values that are wanted from them."""

    def __init__(
        self,
        calls: Sequence[Call],
        constants: Mapping[str, Value],
        wanted: Sequence[str],
        engine: Engine,
        precision: Precision | None = None,
        lowered: Whole | None = None,
    ) -> None:
        self.lowered = lowered
        self.calls, self.constants, self.wanted, self.engine = calls, constants, wanted, engine
        self.precision = precision or Precision()
        self.planning = fork_safe_lock()
        self._last_use = {name: position for position, call in enumerate(calls) for name in call.node.reads}
        self._wanted = set(wanted)
        self._attributes = {graph for call in calls for graph in call.node.subgraphs.values()}
        self._stages: dict[int, Cache[object, Stage]] = {}
        self._bodies: dict[SourceGraph, Program] = {}

    def for_body(self, node: SourceNode, body: Subgraph) -> Program:
        """The program of one of its nodes' graphs, which shares its weights."""
        graph = body.graph
        constants = {name: self.constants[name] for name in graph.captures if name in self.constants} | body.constants
        program = Program(body.calls, constants, list(graph.outputs), self.engine, self.precision.inside(node.label))
        return self._bodies.setdefault(graph, program) if graph in self._attributes else program

    def needs(self, name: str, start: int) -> bool:
        """Whether a value is wanted, or is read from node `start` on."""
        return name in self._wanted or self._last_use.get(name, -1) >= start

    def stage(self, start: int, types: Mapping[str, PartialType]) -> Stage | None:
        """What runs from node `start` on, given values of these types. A type's shape gives at least the rank."""
        if start == len(self.calls):
            return None
        live = {name: type_ for name, type_ in types.items() if self._last_use.get(name, -1) >= start}
        with self.planning:
            key, stages = tuple(live.items()), self._stages.setdefault(start, Cache())
            # A stage refers to its program weakly, so that dropping the program frees its weights at once.
            return stages.get(key) or stages.add(key, Stage(weakref.proxy(self), start, live))

    def whole(self, stage: Stage | None, arrays: Mapping[str, Any]) -> Ready | None:
        """One plan, if that is all there is to a run on arrays like these."""
        ready = stage and not stage.eager and stage.ready_for([arrays[name] for name in stage.tensors])
        if stage is None or not isinstance(ready, Ready) or ready.following or stage.inputs_read:
            return None
        return ready if sorted(ready.outputs) == sorted(self.wanted) else None

    def run_on(
        self, types: Mapping[str, PartialType], arrays: dict[str, Any], summaries: list[StepSummary] | None = None
    ) -> list[Any]:
        return self.run(self.stage(0, types), arrays, {}, summaries)

    def run(
        self,
        stage: Stage | None,
        arrays: dict[str, Any],
        out: Mapping[str, Array],
        summaries: list[StepSummary] | None = None,
        shared: Mapping[str, str] = {},
        taken: Taken | None = None,
    ) -> list[Any]:
        """Run from `stage` on. With `summaries`, collect the steps, and run only those that later plans depend on.

        `shared` names the input that each of some outputs may overwrite, if it is only an update of it.
        """
        made: set[str] = set()
        try:
            while stage is not None:
                inputs = [arrays[name] for name in stage.tensors]
                ready = stage.eager or stage.ready_for(inputs)
                if taken is not None:
                    taken.append((stage, ready))
                if isinstance(ready, EagerStep):
                    stage = self.stage(stage.start + 1, stage.types | ready.run(arrays, summaries))
                    continue
                (bound, names, following, segment), targets = ready, list(map(out.get, ready.outputs))
                read = list(stage.tensors) if shared else []
                for x, y in getattr(segment.executable, "in_place", ()) if shared else ():
                    if shared.get(names[y]) == read[x] and not self.needs(read[x], segment.stop):
                        targets[y] = inputs[x]
                stage = following
                if summaries is not None:
                    summaries += bound.summaries()
                    if stage is None:
                        return []
                arrays.update(zip(names, bound.run(inputs, targets), strict=True))
                made.update(names)
        except MemoryError as error:
            raise out_of_memory(error) from None
        results = []  # a sequence is shared as it is, since no operator changes one
        for name in self.wanted:  # the caller owns every result, so one that is not new is copied
            array: Any = arrays[name] if name in arrays else self.constants[name].data
            results.append(array if name in made or array is None or isinstance(array, list) else array.copy())
            made.discard(name)
        return results


class Stage:
    """A place in the program with known element types and ranks, and the segments that have started there."""

    def __init__(self, program: Program, start: int, types: dict[str, PartialType]) -> None:
        self._program, self.start, self.types = program, start, types
        self.tensors = {name: type_ for name, type_ in types.items() if not type_.containers}
        call = program.calls[start]
        has_containers = any(types[name].containers for name in call.node.inputs if name in types)
        is_eager = call.operator.eager and not (call.operator.as_loop and "loop" in program.engine.composites)
        self.eager = EagerStep(program, call, types) if is_eager or has_containers else None
        self._segments = Cache[int, _Segment](_MOST_SEGMENTS)
        self.inputs_read: list[int] = []
        self._ready = Cache[object, Ready | EagerStep]()

    def _key(self, inputs: Sequence[Array]) -> object:
        return *[x.shape for x in inputs], *[(i, np.asarray(inputs[i]).tobytes()) for i in self.inputs_read]

    def ready_for(self, inputs: Sequence[Array]) -> Ready | EagerStep:
        ready = self._ready.get(self._key(inputs))
        if ready is not None:
            return ready
        with self._program.planning, collector_paused():
            ready = self._bind(inputs)
            return self._ready.add(self._key(inputs), ready)

    def _bind(self, inputs: Sequence[Array]) -> Ready | EagerStep:
        for segment in reversed(self._segments.values()):
            if (bindings := segment.conditions.bindings_for(inputs)) is not None:
                break
        else:
            segment = self._new_segment(inputs)
            self._segments.add(id(segment), segment)
            bindings = segment.conditions.bindings_for(inputs)
            assert bindings is not None
        if isinstance(segment.executable, EagerStep):
            return segment.executable
        following = self._program.stage(segment.stop, self.types | segment.outputs)
        return Ready(segment.executable.bind(bindings), list(segment.outputs), following, segment)

    def _new_segment(self, inputs: Sequence[Array]) -> _Segment:
        program, engine = self._program, self._program.engine
        lowered = program.lowered if program.lowered and (engine.symbolic or not program.lowered.symbols) else None
        if lowered and (conditions := as_lowered_at_load(lowered, self.tensors, inputs)):
            nodes, values = lowered[:2]
            made = {
                x: values[x]
                for call in program.calls
                for x in call.node.outputs
                if x and program.needs(x, len(program.calls))
            }
            whole = Graph([values[name] for name in self.tensors], nodes, list(made.values()))
            types = {name: PartialType(value.dtype) for name, value in made.items()}
            return _Segment(conditions, engine.prepare(whole), len(program.calls), types)
        graph, conditions, count, outputs, body = lower_segment(
            (program.calls[position] for position in range(self.start, len(program.calls))),
            lambda name, count: program.needs(name, self.start + count),
            self.tensors,
            inputs,
            program.constants,
            program.precision,
            engine.symbolic,
            engine.composites,
        )
        alone = None if count else EagerStep(program, program.calls[self.start], self.types, body)
        segment = _Segment(conditions, alone or engine.prepare(graph), self.start + count, outputs)
        self.inputs_read = sorted(conditions.inputs_read.union(self.inputs_read))
        return segment
