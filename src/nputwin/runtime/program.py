"""Running a source graph: choosing or making the segments that suit each run's inputs."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from nputwin.dialects.lowering import run_eagerly
from nputwin.dialects.registry import Call
from nputwin.errors import Error, InvalidInput, LimitExceeded
from nputwin.formats.dtypes import Array, as_dtype
from nputwin.graph.core import Value
from nputwin.graph.source import SourceNode
from nputwin.graph.types import PartialType
from nputwin.ops.checks import RuleBroken
from nputwin.ops.trace import Precision
from nputwin.runtime.arrays import beside
from nputwin.runtime.engine import Bound, Engine, Executable, StepSummary
from nputwin.runtime.segments import Conditions, lower_segment

_MOST_SEGMENTS = 32
_MOST_SHAPES = 256
"""For each stage. The oldest are dropped, so that memory stays flat under ever new shapes."""


class _Segment(NamedTuple):
    conditions: Conditions
    executable: Executable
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
    ) -> None:
        self.calls, self.constants, self.wanted, self.engine = calls, constants, wanted, engine
        self.precision = precision or {}
        self.planning = threading.RLock()
        self._last_use = {name: position for position, call in enumerate(calls) for name in call.node.inputs}
        self._stages: dict[object, _Stage] = {}

    def stage(self, start: int, types: Mapping[str, PartialType]) -> _Stage | None:
        """What runs from node `start` on, given values of these types. A type's shape gives at least the rank."""
        if start == len(self.calls):
            return None
        live = {name: type_ for name, type_ in types.items() if self._last_use.get(name, -1) >= start}
        with self.planning:
            key = (start, *live.items())
            return self._stages.get(key) or self._stages.setdefault(key, _Stage(self, start, live))

    def run(
        self,
        stage: _Stage | None,
        arrays: dict[str, Array],
        out: Mapping[str, Array],
        summaries: list[StepSummary] | None = None,
    ) -> list[Array]:
        """Run from `stage` on. With `summaries`, collect the steps, and run only those that later plans depend on."""
        made: set[str] = set()
        try:
            while stage is not None:
                inputs = [arrays[name] for name in stage.types]
                bound, names, stage = stage.ready_for(inputs)
                if summaries is not None:
                    summaries += bound.summaries()
                    if stage is None:
                        return []
                arrays.update(zip(names, bound.run(inputs, list(map(out.get, names))), strict=True))
                made.update(names)
        except MemoryError as error:
            raise LimitExceeded(f"the run needs more memory than is free: {error}") from None
        results = []
        for name in self.wanted:  # the caller owns every result, so one that is not new is copied
            array: Any = arrays[name] if name in arrays else self.constants[name].data
            results.append(array if name in made else array.copy())
            made.discard(name)
        return results


class _Stage:
    """A place in the program with known element types and ranks, and the segments that have started there."""

    def __init__(self, program: Program, start: int, types: dict[str, PartialType]) -> None:
        self._program, self._start, self.types = program, start, types
        self._segments: list[_Segment] = []
        self._inputs_read: list[int] = []
        self._ready: dict[object, _Ready] = {}

    def _key(self, inputs: Sequence[Array]) -> object:
        return *[x.shape for x in inputs], *[(i, np.asarray(inputs[i]).tobytes()) for i in self._inputs_read]

    def ready_for(self, inputs: Sequence[Array]) -> _Ready:
        ready = self._ready.get(self._key(inputs))
        if ready is not None:
            return ready
        call = self._program.calls[self._start]
        if call.operator.eager:
            return self._run_eagerly(call, beside(list(inputs), ()))
        with self._program.planning:
            ready = self._bind(inputs)
            if len(self._ready) >= _MOST_SHAPES:
                del self._ready[next(iter(self._ready))]
            self._ready[self._key(inputs)] = ready
            return ready

    def _bind(self, inputs: Sequence[Array]) -> _Ready:
        for segment in reversed(self._segments):
            if (bindings := segment.conditions.bindings_for(inputs)) is not None:
                break
        else:
            segment = self._new_segment(inputs)
            bindings = segment.conditions.bindings_for(inputs)
            assert bindings is not None
        following = self._program.stage(segment.stop, self.types | segment.outputs)
        return _Ready(segment.executable.bind(bindings), list(segment.outputs), following)

    def _new_segment(self, inputs: Sequence[Array]) -> _Segment:
        program, engine = self._program, self._program.engine
        graph, conditions, count, outputs = lower_segment(
            program.calls[self._start :],
            program.wanted,
            self.types,
            inputs,
            program.constants,
            program.precision,
            engine.symbolic,
        )
        segment = _Segment(conditions, engine.prepare(graph), self._start + count, outputs)
        self._segments = [*self._segments[1 - _MOST_SEGMENTS :], segment]
        self._inputs_read = sorted(conditions.inputs_read.union(self._inputs_read))
        return segment

    def _run_eagerly(self, call: Call, inputs: Sequence[Array]) -> _Ready:
        node, constants, given = call.node, self._program.constants, dict(zip(self.types, inputs, strict=True))
        operands = [given[name] if name in given else constants[name].data if name else None for name in node.inputs]
        dtypes = [self.types[x].dtype if x in given else constants[x].dtype if x else None for x in node.inputs]
        try:
            declared = call.operator.dialect.check_dtypes(node, dtypes)
            arrays = run_eagerly(call, operands)
        except RuleBroken as broken:
            raise InvalidInput(broken.rule)._at(str(node)) from None
        except Error as error:
            raise error._at(str(node)) from None
        results = {name: x for name, x in zip(node.outputs, zip(arrays, declared, strict=False), strict=False) if name}
        types = {name: PartialType(d or as_dtype(x.dtype), (None,) * x.ndim) for name, (x, d) in results.items()}
        done = _Done(node, [array for array, _ in results.values()])
        return _Ready(done, list(results), self._program.stage(self._start + 1, self.types | types))


class _Done(NamedTuple):
    """An operator that had to run before its outputs' shapes were known."""

    node: SourceNode
    results: list[Array]

    def run(self, inputs: Sequence[Array], outputs: Sequence[Array | None]) -> list[Array]:
        return [
            x if x.flags.owndata and x.flags.c_contiguous and not any(x is y for y in inputs) else x.copy()
            for x in self.results
        ]

    def summaries(self) -> list[StepSummary]:
        types = ", ".join(f"{x.dtype}{list(x.shape)}" for x in self.results)
        return [StepSummary(self.node.op_type, types, [self.node.label], "its shape depends on data")]
