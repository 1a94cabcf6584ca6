"""A source graph made ready to run: what sessions and the other front doors share."""

from collections.abc import Mapping, Sequence
from typing import Any

from nputwin.dialects.inference import infer
from nputwin.dialects.registry import constant_values, resolve
from nputwin.errors import Error, InvalidInput
from nputwin.formats.dtypes import Array
from nputwin.graph.source import SourceGraph, SourceNode
from nputwin.jit.pool import MOST_THREADS, available_threads
from nputwin.ops.checks import one_of
from nputwin.ops.trace import Precision
from nputwin.runtime.arrays import checked_type
from nputwin.runtime.compiled import CompiledEngine
from nputwin.runtime.engine import Engine, StepSummary
from nputwin.runtime.locks import fork_safe_lock
from nputwin.runtime.program import Program, out_of_memory
from nputwin.runtime.reference import ReferenceEngine
from nputwin.runtime.shortcuts import Shortcut

ENGINES = ("compiled", "reference", "float64")

_MOST_SIGNATURES = 256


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
        return ReferenceEngine(name == "float64", strict)
    if device == "cuda":
        from nputwin.runtime.cuda.engine import CudaEngine

        return CudaEngine(strict)
    return CompiledEngine(threads or available_threads(), strict, runs_once)


def _kind(value: Any) -> object:
    if isinstance(value, list):
        return tuple(x.dtype for x in value[:1])
    return None if value is None else (value.dtype, value.shape)


def _reordering(names: Sequence[str], wanted: Sequence[str]) -> list[int] | None:
    positions = {name: position for position, name in enumerate(names)}
    return None if list(names) == list(wanted) else [positions[name] for name in wanted]


class Runner:
    """Checks the graph as far as can be done before a run. `types` holds what that found for each value."""

    def __init__(
        self, graph: SourceGraph, engine: Engine, precision: Mapping[SourceNode, Precision] | None = None
    ) -> None:
        self.graph, self._engine, self._precision = graph, engine, precision
        self._constants = constant_values(graph.constants)
        try:
            self._calls = {call.node: call for call in resolve(graph.nodes_for(graph.outputs))}
            self.types, self._whole = infer(list(self._calls.values()), graph.inputs, self._constants)
        except Error as error:
            raise error._at(graph.origin) from error.__cause__
        self._programs: dict[tuple[str, ...], Program] = {}
        self._entries: dict[object, Any] = {}
        self._lock = fork_safe_lock()

    def run(
        self,
        wanted: tuple[str, ...],
        arrays: dict[str, Any],
        out: Mapping[str, Array] = {},
        summaries: list[StepSummary] | None = None,
    ) -> list[Any]:
        try:
            program, stage = self._entry(wanted, arrays)
            results = program.run(stage, dict(arrays), out, summaries)
            return [[array.copy() for array in x] if isinstance(x, list) else x for x in results]
        except Error as error:
            raise error._at(self.graph.origin) from error.__cause__

    def shortcut(self, wanted: tuple[str, ...], arrays: dict[str, Any]) -> Shortcut | None:
        """What repeats a run that has just succeeded, for other arrays of the same types and shapes, in this order."""
        program, stage = self._entry(wanted, arrays)
        if (whole := program.whole(stage, arrays)) is None:
            return None
        (bound, read, written), origin, nowhere = whole, self.graph.origin, [None] * len(wanted)
        inputs, outputs = _reordering(list(arrays), read), _reordering(written, wanted)

        def run(given: Sequence[Array], out: Sequence[Array] = ()) -> list[Array]:
            targets = [out[wanted.index(name)] for name in written] if out else nowhere
            try:
                results = bound.run(given if inputs is None else [given[n] for n in inputs], targets)
            except MemoryError as error:
                raise out_of_memory(error)._at(origin) from None
            except Error as error:
                raise error._at(origin) from error.__cause__
            return results if outputs is None else [results[n] for n in outputs]

        return run

    def _entry(self, wanted: tuple[str, ...], arrays: dict[str, Array]) -> Any:
        """The program, and where it starts for these inputs. Those of types not seen before are checked."""
        signature = (wanted, *[(name, _kind(x)) for name, x in arrays.items()])
        if entry := self._entries.get(signature):
            return entry
        inputs = self.graph.inputs
        types = {name: checked_type(arrays[name], x, f"input {name!r}") for name, x in inputs.items() if name in arrays}
        with self._lock:
            if wanted not in self._programs:
                calls = [self._calls[node] for node in self.graph.nodes_for(wanted)]
                self._programs[wanted] = Program(
                    calls,
                    self._constants,
                    wanted,
                    self._engine,
                    self._precision,
                    None if self._precision else self._whole,
                )
            program = self._programs[wanted]
            if len(self._entries) >= _MOST_SIGNATURES:
                del self._entries[next(iter(self._entries))]
            self._entries[signature] = entry = (program, program.stage(0, types))
        return entry
