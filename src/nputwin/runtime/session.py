"""`InferenceSession`: a model that is loaded once and run many times."""

import contextlib
import copy
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from nputwin.dialects.plugins import load_plugins
from nputwin.dialects.readers import ModelFile, read_model
from nputwin.errors import InvalidInput
from nputwin.formats.dtypes import Array
from nputwin.graph.source import SourceGraph
from nputwin.graph.types import PartialType, type_name
from nputwin.jit.pool import thread_count
from nputwin.locks import fork_safe_lock
from nputwin.runtime.arrays import as_array, as_value, beside, checked_type, writable_in_place
from nputwin.runtime.cache import Cache
from nputwin.runtime.collector import collector_paused
from nputwin.runtime.cpu.bound import NeedsGraph
from nputwin.runtime.engine import StepSummary
from nputwin.runtime.fast_path import FastPath, call_key, naming
from nputwin.runtime.saved.plans import Interface, Saved
from nputwin.runtime.saved.route import SavedStep

if TYPE_CHECKING:
    from nputwin.runtime.runner import Runner


class ValueInfo(NamedTuple):
    """An input or an output, as ONNX Runtime describes it. An unknown extent, rank or type is None."""

    name: str
    shape: list[int | str | None] | None
    type: str | None


class InferenceSession:
    """Loads and checks a model. Any number of threads may then run it at once.

    `model` is a path, the bytes of a file, or an `onnx.ModelProto`. `engine` is "compiled", "reference" or "float64".
    `threads` defaults to the processors that the process may use. `strict` promises a rounding at every source
    operator. `plugins` are Python files that register custom operators. `device` is "cpu" or "cuda".

    `precision`, "float16" or "bfloat16", rounds what each node reads and writes as a device would, but for the nodes
    named in `keep`. With `saturate`, what overflows becomes the largest finite value.

    For a TFLite model, `arithmetic` is "litert" or "micro", and `signature` names one of its functions.
    `sess_options`, `providers` and `provider_options` are ONNX Runtime's. Only `intra_op_num_threads` is read.
    """

    def __init__(
        self,
        model: object,
        sess_options: object = None,
        providers: object = None,
        provider_options: object = None,
        *,
        engine: str = "compiled",
        threads: int | None = None,
        strict: bool = False,
        plugins: Iterable[str | os.PathLike[str]] = (),
        device: str = "cpu",
        precision: str | None = None,
        keep: Iterable[str] = (),
        saturate: bool = False,
        arithmetic: str | None = None,
        signature: str | None = None,
    ) -> None:
        if isinstance(sess_options, str):
            raise InvalidInput(f"the second argument is ONNX Runtime's sess_options; write engine={sess_options!r}")
        if threads is None:
            threads = getattr(sess_options, "intra_op_num_threads", 0) or None
        keep = keep if isinstance(keep, str) else list(keep)
        self._device, self._lock = device, fork_safe_lock()
        self._options = (engine, threads, strict, precision, keep, saturate, arithmetic, signature)
        self._fast_paths, self._loaded = Cache[object, FastPath](), cast("Runner | None", None)
        self._was_served = False
        load_plugins(plugins)
        self._saved, self._origin = None, os.fspath(model) if isinstance(model, str | os.PathLike) else ""
        with collector_paused():
            if (engine, device) == ("compiled", "cpu") and os.path.isfile(self._origin):
                # A user's operator would stand in for ours of the same name.
                own = sys.modules.get("nputwin.dialects.custom")
                custom = sorted((name, [*x.operators]) for name, x in own.DIALECTS.items()) if own else []
                options = (self._options, custom, [getattr(model, name, None) for name in ("arithmetic", "signature")])
                with contextlib.suppress(OSError):  # the reader will say why
                    self._saved = Saved(Path(self._origin), options, thread_count(threads))
            self._interface = (self._saved and self._saved.interface) or self._load(model)
        self._choices = model if isinstance(model, ModelFile) and self._origin else ModelFile(self._origin)
        self._inputs, self._required = dict(self._interface.inputs), self._interface.required
        self._outputs = tuple(name for name, _ in self._interface.outputs)
        self._optionals = dict.fromkeys(name for name in self._required if "optional" in self._inputs[name].containers)

    def _load(self, model: object) -> Interface:
        from nputwin.lowering.storage import device_precision  # a saved plan needs none of the compiler
        from nputwin.runtime.runner import Runner, make_engine

        engine, threads, strict, precision, keep, saturate, arithmetic, signature = self._options
        chosen = make_engine(engine, threads, strict, self._device)
        graph = read_model(ModelFile(model, arithmetic, signature) if arithmetic or signature else model)
        graph.origin = self._origin if self._saved else graph.origin
        runner = Runner(graph, chosen, device_precision(graph, precision, keep, saturate))
        required, types = [name for name in graph.inputs if name not in graph.constants], runner.types
        graph.constants.clear()  # the runner's values hold them now, and let go of those that kernels rearrange
        inputs = [_describe(name, graph.inputs[name], PartialType()) for name in required]
        outputs = [_describe(name, types[name], declared) for name, declared in graph.outputs.items()]
        interface = Interface(
            [*graph.inputs.items()], required, [(x, types[x]) for x in graph.outputs], [inputs, outputs]
        )
        are_tensors = all(x.dtype and not x.containers for x in graph.inputs.values())
        # A saved plan that has served is not replaced, or a prompt's and a token's would take turns in every process.
        if self._saved and not self._was_served and are_tensors and runner.is_self_contained:
            runner.on_first_route = partial(_keep, self._saved, interface, graph.files)
        self._loaded, self._fast_paths = runner, runner.fast_paths
        return interface

    @property
    def _runner(self) -> "Runner":
        if self._loaded is None:
            assert self._saved is not None
            with self._lock, collector_paused():
                if self._loaded is None:
                    with self._saved.original() as path:
                        self._load(replace(self._choices, path=path))
        assert self._loaded is not None
        return self._loaded

    @property
    def _graph(self) -> SourceGraph:
        return self._runner.graph

    def get_inputs(self) -> list[ValueInfo]:
        """The inputs that a run must be given."""
        return [ValueInfo(*x) for x in copy.deepcopy(self._interface.descriptions[0])]

    def get_outputs(self) -> list[ValueInfo]:
        """The outputs with their inferred types. What inference leaves open is taken from the file."""
        return [ValueInfo(*x) for x in copy.deepcopy(self._interface.descriptions[1])]

    def _from_saved_plan(self, wanted: tuple[str, ...], arrays: dict[str, Array]) -> list[Array]:
        """It raises `NeedsGraph` unless that holds for this run."""
        with self._lock, naming(self._origin):
            is_usual = wanted == self._outputs and sorted(arrays) == sorted(self._required)
            if not (self._saved and self._saved.interface and is_usual):
                raise NeedsGraph
            for name in self._required:
                checked_type(arrays[name], self._inputs[name], f"input {name!r}")
            fast_path = self._saved.route.fast_path(arrays, wanted, self._origin)
        results, self._was_served = fast_path([*arrays.values()]), True
        if self._loaded is None and (key := call_key([*arrays.values()], wanted, *arrays)):
            self._fast_paths.add(key, fast_path)
        return results

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: object = None,
        *,
        out: Mapping[str, Any] | None = None,
    ) -> list[Any]:
        """Compute the named outputs, or all of them for None. The caller owns the arrays.

        An output named in `out` is written into that array, which must have its shape and type and may overlap an
        input. A cache that is given as both is updated in place. If the run fails, the contents of those arrays are
        undefined.
        """
        if not out and type(input_feed) is dict and (output_names is None or type(output_names) is list):
            given = [*input_feed.values()]
            key = call_key(given, tuple(output_names) if output_names else self._outputs, *input_feed)
            if fast_path := self._fast_paths.get(key):
                try:
                    return fast_path(given)
                except NeedsGraph:
                    self._fast_paths = self._runner.fast_paths
        wanted, arrays = self._wanted(output_names), self._arrays(input_feed)
        if not out and self._loaded is None:
            with contextlib.suppress(NeedsGraph):
                return self._from_saved_plan(wanted, arrays)
        if not out:
            results = self._runner.run(wanted, arrays)
            return results if self._device == "cpu" else beside(results, arrays.values())
        targets = {name: _target(name, item, wanted, self._device) for name, item in out.items()}
        apart, shared = writable_in_place(targets, arrays)
        if shared and self._device == "cpu":
            targets |= {name: arrays[old] for name, old in shared.items()}
            results = self._runner.run_in_place(wanted, arrays, apart, shared)
        else:
            results = self._runner.run(wanted, arrays, apart)
        pending = [(n, targets[n], x) for n, x in zip(wanted, results, strict=True) if targets.get(n, x) is not x]
        for name, target, result in pending:
            if result is None or isinstance(result, list):
                raise InvalidInput(f"out names {name!r}, which is not a tensor")
            if (target.dtype, target.shape) != (result.dtype, result.shape):
                expected, found = (f"{x.dtype}{list(x.shape)}" for x in (result, target))
                raise InvalidInput(f"out[{name!r}] must be {expected}, not {found}")
        for _, target, result in pending:
            target[...] = result
        results = results if self._device == "cpu" else beside(results, arrays.values())
        return [targets.get(name, result) for name, result in zip(wanted, results, strict=True)]

    def explain(self, input_feed: Mapping[str, Any]) -> str:
        """The steps of a run on these inputs, with their kernels and source nodes. The text is for people."""
        steps: list[StepSummary] = []
        self._runner.run(self._wanted(None), self._arrays(input_feed), summaries=steps)
        uncompiled = sum(bool(step.why_not_compiled) for step in steps)
        widths = [max((len(step[column]) for step in steps), default=0) for column in (0, 1)]
        lines = [f"{len(steps)} step{'s' * (len(steps) != 1)}, {f'{uncompiled} not' if uncompiled else 'all'} compiled"]
        for number, (kernel, result, sources, reason, waste) in enumerate(steps):
            note = f"  [not compiled: {reason}]" if reason else f"  [{waste}]" if waste else ""
            lines.append(f"{number:4}  {kernel:{widths[0]}}  {result:{widths[1]}}  {', '.join(sources)}{note}".rstrip())
        return "\n".join(lines)

    def _wanted(self, names: Sequence[str] | None) -> tuple[str, ...]:
        if isinstance(names, str | Mapping):
            raise InvalidInput(f"output_names must be a list of names or None, not a {type(names).__name__}")
        for name in names or ():
            if name not in self._outputs:
                raise InvalidInput(f"the model has no output {name!r}; it has {_listed(self._outputs)}")
        return tuple(names or self._outputs)

    def _arrays(self, feed: Mapping[str, Any]) -> dict[str, Any]:
        inputs = self._inputs
        if not isinstance(feed, Mapping):
            raise InvalidInput(f"input_feed must map input names to arrays, not be a {type(feed).__name__}")
        for name in feed:
            if name not in inputs:
                raise InvalidInput(f"the model has no input {name!r}; it has {_listed(self._required)}")
        if missing := [name for name in self._required if name not in feed and name not in self._optionals]:
            raise InvalidInput("; ".join(f"input {name!r} ({inputs[name]}) is missing" for name in missing))
        return self._optionals | {
            name: as_value(x, f"input {name!r}", inputs[name], self._device) for name, x in feed.items()
        }


def _keep(saved: Saved, interface: Interface, files: list[str], steps: list[SavedStep], given: list[str]) -> None:
    if sorted(given) == sorted(interface.required):
        saved.keep(interface, steps, files)


def _listed(names: Iterable[str]) -> str:
    return ", ".join(map(repr, names)) or "none"


def _target(name: str, item: Any, wanted: tuple[str, ...], device: str) -> Array:
    if name not in wanted:
        raise InvalidInput(f"out names {name!r}, which is not among this run's outputs: {_listed(wanted)}")
    is_memory = item.dtype.isnative if isinstance(item, np.ndarray) else hasattr(item, "__dlpack__")
    array = as_array(item, f"out[{name!r}]", device=device)
    if not is_memory or (isinstance(array, np.ndarray) and not array.flags.writeable):
        raise InvalidInput(f"out[{name!r}] must be a writable array in this machine's byte order")
    return array


def _describe(name: str, type_: PartialType, fallback: PartialType) -> ValueInfo:
    dtype, shape = type_.dtype or fallback.dtype, fallback.shape if type_.shape is None else type_.shape
    if shape is not None and fallback.shape is not None and len(fallback.shape) == len(shape):
        shape = tuple(other if dim is None else dim for dim, other in zip(shape, fallback.shape, strict=True))
    containers = type_.containers or fallback.containers
    return ValueInfo(name, PartialType(dtype, shape).plain_shape, type_name(dtype, containers) if dtype else None)
