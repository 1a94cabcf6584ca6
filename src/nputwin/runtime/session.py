"""`InferenceSession`: a model that is loaded once and run many times."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from nputwin.dialects.plugins import load_plugins
from nputwin.dialects.readers import ModelFile, read_model
from nputwin.errors import InvalidInput
from nputwin.formats.dtypes import Array
from nputwin.graph.types import PartialType
from nputwin.lowering.storage import device_precision
from nputwin.runtime.arrays import as_array, as_value, beside, writable_in_place
from nputwin.runtime.engine import StepSummary
from nputwin.runtime.fast_path import call_key
from nputwin.runtime.runner import Runner, make_engine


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
        chosen, self._device = make_engine(engine, threads, strict, device), device
        load_plugins(plugins)
        self._graph = graph = read_model(ModelFile(model, arithmetic, signature) if arithmetic or signature else model)
        self._runner = Runner(graph, chosen, device_precision(graph, precision, keep, saturate))
        self._required = [name for name in graph.inputs if name not in graph.constants]
        self._outputs, self._fast_paths = tuple(graph.outputs), self._runner.fast_paths
        graph.constants.clear()  # the runner's values hold them now, and let go of those that kernels rearrange
        self._optionals = dict.fromkeys(name for name in self._required if "optional" in graph.inputs[name].containers)

    def get_inputs(self) -> list[ValueInfo]:
        """The inputs that a run must be given."""
        return [_describe(name, self._graph.inputs[name], PartialType()) for name in self._required]

    def get_outputs(self) -> list[ValueInfo]:
        """The outputs with their inferred types. What inference leaves open is taken from the file."""
        return [_describe(name, self._runner.types[name], declared) for name, declared in self._graph.outputs.items()]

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
        input. If the run fails, the contents of those arrays are undefined.
        """
        if not out and type(input_feed) is dict and (output_names is None or type(output_names) is list):
            given = [*input_feed.values()]
            key = call_key(given, tuple(output_names) if output_names else self._outputs, *input_feed)
            if fast_path := self._fast_paths.get(key):
                return fast_path(given)
        wanted, arrays = self._wanted(output_names), self._arrays(input_feed)
        if not out:
            results = self._runner.run(wanted, arrays)
            return results if self._device == "cpu" else beside(results, arrays.values())
        targets = {name: _target(name, item, wanted, self._device) for name, item in out.items()}
        results = self._runner.run(wanted, arrays, writable_in_place(targets, arrays.values()))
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
        for number, (kernel, result, sources, reason) in enumerate(steps):
            note = f"  [not compiled: {reason}]" if reason else ""
            lines.append(f"{number:4}  {kernel:{widths[0]}}  {result:{widths[1]}}  {', '.join(sources)}{note}".rstrip())
        return "\n".join(lines)

    def _wanted(self, names: Sequence[str] | None) -> tuple[str, ...]:
        if isinstance(names, str | Mapping):
            raise InvalidInput(f"output_names must be a list of names or None, not a {type(names).__name__}")
        for name in names or ():
            if name not in self._graph.outputs:
                raise InvalidInput(f"the model has no output {name!r}; it has {_listed(self._graph.outputs)}")
        return tuple(names or self._graph.outputs)

    def _arrays(self, feed: Mapping[str, Any]) -> dict[str, Any]:
        inputs = self._graph.inputs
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
    from nputwin.dialects.onnx.schema import type_name

    dtype, shape = type_.dtype or fallback.dtype, fallback.shape if type_.shape is None else type_.shape
    if shape is not None and fallback.shape is not None and len(fallback.shape) == len(shape):
        shape = tuple(other if dim is None else dim for dim, other in zip(shape, fallback.shape, strict=True))
    containers = type_.containers or fallback.containers
    return ValueInfo(name, PartialType(dtype, shape).plain_shape, type_name(dtype, containers) if dtype else None)
