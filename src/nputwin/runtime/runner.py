"""A source graph made ready to run: what sessions and the other front doors share."""

import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from nputwin.dialects.custom import DIALECTS
from nputwin.dialects.operator import Call
from nputwin.dialects.registry import constant_values, resolve
from nputwin.errors import Error, InvalidInput
from nputwin.formats.dtypes import Array
from nputwin.formats.precision import Precision
from nputwin.graph.source import SourceGraph
from nputwin.jit.pool import thread_count
from nputwin.lang.checks import one_of
from nputwin.lang.trace import SHARES_CACHES, Trace
from nputwin.locks import fork_safe_lock
from nputwin.lowering.inference import infer
from nputwin.runtime.arrays import checked_type
from nputwin.runtime.cache import Cache
from nputwin.runtime.cpu.engine import CompiledEngine
from nputwin.runtime.engine import Engine, StepSummary
from nputwin.runtime.fast_path import FastPath, by_plan, call_key, naming
from nputwin.runtime.program import Program, Stage, Taken
from nputwin.runtime.reference import ReferenceEngine
from nputwin.runtime.saved.recording import route_of
from nputwin.runtime.saved.route import SavedStep

ENGINES = ("compiled", "reference", "float64")


def make_engine(
    name: str, threads: int | None, strict: bool = False, device: str = "cpu", runs_once: bool = False
) -> Engine:
    if name not in ENGINES:
        raise InvalidInput(f"engine must be {one_of(ENGINES)}, not {name!r}")
    count = thread_count(threads)
    if device not in ("cpu", "cuda"):
        raise InvalidInput(f"device must be 'cpu' or 'cuda', not {device!r}")
    if name != "compiled":
        if device != "cpu":
            raise InvalidInput(f"the {name} engine is NumPy, so device must be 'cpu'")
        return ReferenceEngine(name == "float64")
    if device == "cuda":
        from nputwin.runtime.cuda.engine import CudaEngine

        return CudaEngine(strict)
    return CompiledEngine(count, strict, runs_once)


class Runner:
    """Checks the graph as far as can be done before a run. `types` holds what that found for each value."""

    def __init__(self, graph: SourceGraph, engine: Engine, precision: Precision | None = None) -> None:
        self.graph, self._engine, self._precision = graph, engine, precision or Precision()
        self._constants = constant_values(graph.constants)
        trace = Trace(composites=engine.composites, precision=self._precision)
        try:
            self._calls = {call.node: call for call in resolve(graph.nodes_for(graph.outputs))}
            self.types, self._whole = infer(list(self._calls.values()), graph.inputs, self._constants, trace)
        except Error as error:
            raise error._at(graph.origin) from error.__cause__
        self._programs = Cache[object, Program]()
        self.fast_paths = Cache[object, FastPath]()
        """By `call_key` of the inputs, the outputs that are wanted, and the inputs' names."""
        self.on_first_route: Callable[[list[SavedStep], list[str]], None] | None = None
        """Is told of the first run for all outputs, if that can be saved, and of the inputs that it was given."""
        self._lock = fork_safe_lock()

    @property
    def is_self_contained(self) -> bool:
        """Whether its plans depend on no user's code, and loading it gave no warning that a later load would owe."""
        return _is_self_contained(self._calls.values())

    def run(
        self,
        wanted: tuple[str, ...],
        arrays: dict[str, Any],
        out: Mapping[str, Array] = {},
        summaries: list[StepSummary] | None = None,
    ) -> list[Any]:
        if summaries is None:
            return self.fast_path(wanted, arrays)([*arrays.values()], [*map(out.get, wanted)] if out else ())
        with naming(self.graph.origin):
            program, stage = self._start(wanted, arrays)
            return program.run(stage, dict(arrays), {}, summaries)

    def run_in_place(
        self, wanted: tuple[str, ...], arrays: dict[str, Any], out: Mapping[str, Array], shared: Mapping[str, str]
    ) -> list[Any]:
        """For a caller who gives caches as both inputs and outputs. `shared` pairs their names."""
        token = SHARES_CACHES.set(True)
        try:
            with naming(self.graph.origin):
                program, stage = self._start(wanted, arrays)
                return program.run(stage, dict(arrays), out, None, shared)
        finally:
            SHARES_CACHES.reset(token)

    def fast_path(self, wanted: tuple[str, ...], arrays: dict[str, Any]) -> FastPath:
        """What runs the graph on arrays of these types and shapes, in this order. The first such are checked."""
        key = call_key([*arrays.values()], wanted, *arrays)
        if path := self.fast_paths.get(key):
            return path
        with naming(self.graph.origin):
            program, stage = self._start(wanted, arrays)
            whole = program.whole(stage, arrays)
        names, origin = list(arrays), self.graph.origin
        if stage is None or whole is None:
            path = self._by_segments(program, stage, names)
        else:
            self._note([(stage, whole)], wanted, names)
            path = by_plan(whole.bound, list(stage.tensors), whole.outputs, names, wanted, origin)
        return path if key is None else self.fast_paths.add(key, path)

    def _start(self, wanted: tuple[str, ...], arrays: dict[str, Any]) -> tuple[Program, Stage | None]:
        inputs = self.graph.inputs
        types = {name: checked_type(arrays[name], x, f"input {name!r}") for name, x in inputs.items() if name in arrays}
        with self._lock:
            if (program := self._programs.get(key := (wanted, SHARES_CACHES.get()))) is None:
                calls, whole = (
                    [self._calls[node] for node in self.graph.nodes_for(wanted)],
                    None if key[1] else self._whole,
                )
                program = self._programs.add(
                    key, Program(calls, self._constants, wanted, self._engine, self._precision, whole)
                )
        return program, program.stage(0, types)

    def _note(self, taken: Taken, wanted: Sequence[str], given: list[str]) -> None:
        if self.on_first_route and tuple(wanted) == tuple(self.graph.outputs):
            note, self.on_first_route = self.on_first_route, None
            if route := route_of(taken, wanted, self._precision):
                note(route, given)

    def _by_segments(self, program: Program, stage: Stage | None, names: list[str]) -> FastPath:
        origin, this = self.graph.origin, weakref.ref(self)  # a cycle would keep the weights

        def run(given: Sequence[Any], out: Sequence[Array | None] = ()) -> list[Any]:
            targets = {name: x for name, x in zip(program.wanted, out, strict=False) if x is not None}
            runner = this()
            taken = Taken() if runner and runner.on_first_route else None
            with naming(origin):
                results = program.run(stage, dict(zip(names, given, strict=True)), targets, taken=taken)
            if runner and taken is not None:
                runner._note(taken, program.wanted, names)
            return [[array.copy() for array in x] if isinstance(x, list) else x for x in results]

        return run


def _is_self_contained(calls: Iterable[Call]) -> bool:
    custom = set(DIALECTS.values())
    for node, operator, attributes in calls:
        if operator.dialect in custom or operator.ignores(node):
            return False
        if not all(_is_self_contained(attributes[name].calls) for name in node.subgraphs):
            return False
    return True
