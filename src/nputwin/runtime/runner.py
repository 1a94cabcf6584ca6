"""A source graph made ready to run: what sessions and the other front doors share."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from nputwin.dialects.registry import constant_values, resolve
from nputwin.errors import Error, InvalidInput
from nputwin.formats.dtypes import Array
from nputwin.formats.precision import Precision
from nputwin.graph.source import SourceGraph
from nputwin.jit.pool import MOST_THREADS, available_threads
from nputwin.lang.checks import one_of
from nputwin.lang.trace import Trace
from nputwin.lowering.inference import infer
from nputwin.runtime.arrays import checked_type
from nputwin.runtime.cache import Cache
from nputwin.runtime.cpu.engine import CompiledEngine
from nputwin.runtime.engine import Bound, Engine, StepSummary
from nputwin.runtime.fast_path import FastPath, call_key
from nputwin.runtime.locks import fork_safe_lock
from nputwin.runtime.program import Program, Stage, out_of_memory
from nputwin.runtime.reference import ReferenceEngine

ENGINES = ("compiled", "reference", "float64")


def make_engine(
    name: str, threads: int | None, strict: bool = False, device: str = "cpu", runs_once: bool = False
) -> Engine:
    if name not in ENGINES:
        raise InvalidInput(f"engine must be {one_of(ENGINES)}, not {name!r}")
    if threads is not None and (type(threads) is not int or not 1 <= threads <= MOST_THREADS):
        raise InvalidInput(f"threads must be None or an integer from 1 to {MOST_THREADS}, not {threads!r}")
    if device not in ("cpu", "cuda"):
        raise InvalidInput(f"device must be 'cpu' or 'cuda', not {device!r}")
    if name != "compiled":
        if device != "cpu":
            raise InvalidInput(f"the {name} engine is NumPy, so device must be 'cpu'")
        return ReferenceEngine(name == "float64")
    if device == "cuda":
        from nputwin.runtime.cuda.engine import CudaEngine

        return CudaEngine(strict)
    return CompiledEngine(threads or available_threads(), strict, runs_once)


def _reordering(names: Sequence[str], wanted: Sequence[str]) -> list[int] | None:
    positions = {name: position for position, name in enumerate(names)}
    return None if list(names) == list(wanted) else [positions[name] for name in wanted]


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
        self._programs = Cache[tuple[str, ...], Program]()
        self.fast_paths = Cache[object, FastPath]()
        """By `call_key` of the inputs, the outputs that are wanted, and the inputs' names."""
        self._lock = fork_safe_lock()

    def run(
        self,
        wanted: tuple[str, ...],
        arrays: dict[str, Any],
        out: Mapping[str, Array] = {},
        summaries: list[StepSummary] | None = None,
    ) -> list[Any]:
        if summaries is None:
            return self.fast_path(wanted, arrays)([*arrays.values()], [*map(out.get, wanted)] if out else ())
        with _naming(self.graph.origin):
            program, stage = self._start(wanted, arrays)
            return program.run(stage, dict(arrays), {}, summaries)

    def fast_path(self, wanted: tuple[str, ...], arrays: dict[str, Any]) -> FastPath:
        """What runs the graph on arrays of these types and shapes, in this order. The first such are checked."""
        key = call_key([*arrays.values()], wanted, *arrays)
        if path := self.fast_paths.get(key):
            return path
        with _naming(self.graph.origin):
            program, stage = self._start(wanted, arrays)
            whole = program.whole(stage, arrays)
        names, origin = list(arrays), self.graph.origin
        path = _by_segments(program, stage, names, origin) if whole is None else _by_plan(*whole, names, wanted, origin)
        return path if key is None else self.fast_paths.add(key, path)

    def _start(self, wanted: tuple[str, ...], arrays: dict[str, Any]) -> tuple[Program, Stage | None]:
        inputs = self.graph.inputs
        types = {name: checked_type(arrays[name], x, f"input {name!r}") for name, x in inputs.items() if name in arrays}
        with self._lock:
            if (program := self._programs.get(wanted)) is None:
                calls = [self._calls[node] for node in self.graph.nodes_for(wanted)]
                program = Program(calls, self._constants, wanted, self._engine, self._precision, self._whole)
                self._programs.add(wanted, program)
        return program, program.stage(0, types)


@contextmanager
def _naming(origin: str) -> Iterator[None]:
    try:
        yield
    except MemoryError as error:
        raise out_of_memory(error)._at(origin) from None
    except Error as error:
        raise error._at(origin) from error.__cause__


def _by_segments(program: Program, stage: Stage | None, names: Sequence[str], origin: str) -> FastPath:
    def run(given: Sequence[Any], out: Sequence[Array | None] = ()) -> list[Any]:
        targets = {name: x for name, x in zip(program.wanted, out, strict=False) if x is not None}
        with _naming(origin):
            results = program.run(stage, dict(zip(names, given, strict=True)), targets)
        return [[array.copy() for array in x] if isinstance(x, list) else x for x in results]

    return run


def _by_plan(
    bound: Bound, read: list[str], written: list[str], names: Sequence[str], wanted: Sequence[str], origin: str
) -> FastPath:
    inputs, outputs, targets = _reordering(names, read), _reordering(written, wanted), _reordering(wanted, written)
    nowhere = [None] * len(wanted)

    def run(given: Sequence[Array], out: Sequence[Array | None] = ()) -> list[Array]:
        out = nowhere if not out else out if targets is None else [out[n] for n in targets]
        try:
            results = bound.run(given if inputs is None else [given[n] for n in inputs], out)
        except (Error, MemoryError):
            with _naming(origin):
                raise
        return results if outputs is None else [results[n] for n in outputs]

    return run
