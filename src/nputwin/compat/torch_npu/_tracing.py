"""What a function does to its tensors, learnt without data: the operators that it calls, and its results' types."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nputwin.compat.torch_npu._calls import Arguments, Function, map_tensors, run_on_host, tensors_in
from nputwin.dialects.registry import constant_values, resolve
from nputwin.errors import InvalidInput, InvalidModel
from nputwin.formats.dtypes import Array, as_dtype
from nputwin.graph.bindings import Bindings
from nputwin.graph.dims import symbol
from nputwin.graph.source import SourceNode
from nputwin.graph.types import PartialType
from nputwin.lowering.inference import infer_types
from nputwin.runtime.arrays import as_array
from nputwin.runtime.single_op import call_operator


def _identity(array: Array) -> tuple[Any, ...]:
    return array.__array_interface__["data"][0], array.shape, array.dtype


@dataclass
class Step:
    """One call of an operator. An input is the caller's tensor if it got there unchanged, and else an array."""

    op_type: str
    inputs: list[Tensor | Array | None]
    attributes: dict[str, Any]
    outputs: list[Array]
    shapes: list[tuple[Any, ...] | None]
    """Of the outputs, in the caller's symbolic extents, where those are known."""


class Trace:
    """Runs a function on zeros that are never touched, with type inference in place of each operator."""

    def __init__(self, function: Function, arguments: Arguments) -> None:
        self.steps: list[Step] = []
        self.given = [tensor for item in arguments.values() for tensor in tensors_in(item)]
        self._tensors: dict[tuple[Any, ...], Tensor] = {}
        with torch.utils._python_dispatch._disable_current_modes(), torch.no_grad():
            self._zeros = {name: map_tensors(self._zeros_like, item) for name, item in arguments.items()}
            self.results = run_on_host(function, self._zeros, self._infer)

    def _zeros_like(self, tensor: Tensor) -> Tensor:
        shape = [extent if isinstance(extent, int) else _example(extent) for extent in tensor.shape]
        size = int(np.prod(shape)) * tensor.dtype.itemsize
        # The spare bytes give an empty tensor an address of its own.
        zeros = torch.from_numpy(np.zeros(size + 16, np.uint8))[:size].view(tensor.dtype).view(shape)
        self._tensors[_key(zeros)] = tensor
        return zeros

    def argument_behind(self, result: Tensor) -> Tensor | None:
        return self._tensors.get(_key(result))

    def source_of(self, result: Tensor) -> tuple[Step, int] | None:
        """The step and the output that a result is, if it is one unchanged."""
        wanted = _key(result)
        return next(((s, n) for s in self.steps for n, y in enumerate(s.outputs) if _identity(y) == wanted), None)

    def _infer(
        self, caller: str, domain: str, op_type: str, inputs: dict[str, Array | None], count: int, **attributes: Any
    ) -> list[Array]:
        arrays = {name: array for name, array in inputs.items() if array is not None}
        tensors = {name: self._tensors[key] for name, x in arrays.items() if (key := _identity(x)) in self._tensors}
        names = tuple(f"output {number}" for number in range(count))
        node = SourceNode(domain, op_type, tuple(n if n in arrays else "" for n in inputs), names, attributes, caller)
        # What is not one of the caller's tensors is a list of lengths, or was made from zeros.
        constants = constant_values({name: array for name, array in arrays.items() if name not in tensors})
        symbols = {str(n): n for tensor in tensors.values() for n in tensor.shape if not isinstance(n, int)}
        spelled = {text: f"s{number}" for number, text in enumerate(symbols)}

        def types_for(shapes: dict[str, Any]) -> list[PartialType]:
            types = {name: PartialType(as_dtype(arrays[name].dtype), tuple(shapes[name])) for name in tensors}
            try:
                inferred = infer_types(resolve([node]), types, constants)
            except InvalidModel as error:
                raise InvalidInput(str(error)) from None
            return [inferred[name] for name in names]

        types = types_for({name: array.shape for name, array in arrays.items()})
        if all(y.dtype and y.shape is not None and all(isinstance(n, int) for n in y.shape) for y in types):
            outputs: list[Any] = [np.zeros(y.shape, y.dtype.numpy) for y in types]  # type: ignore[arg-type, type-var, union-attr, unused-ignore]
        else:  # torch_npu sizes its results before it reads any element, so zeros give the right shapes
            outputs = call_operator(caller, domain, op_type, inputs, count, **attributes)
        shapes: list[tuple[Any, ...] | None] = [None] * count
        if symbols and not any(tensors_in(self._zeros.get(name)) for name in constants):
            general = {
                name: [n if isinstance(n, int) else symbol(spelled[str(n)]) for n in tensor.shape]
                for name, tensor in tensors.items()
            }
            bindings = {spelled[text]: extent for text, extent in symbols.items()}
            shapes = [_evaluated(y, bindings) for y in types_for(general)]
        self.steps.append(Step(op_type, [tensors.get(n, x) for n, x in inputs.items()], attributes, outputs, shapes))
        return outputs


def _key(tensor: Tensor) -> tuple[Any, ...]:
    return _identity(as_array(tensor, "a tensor"))


def _example(extent: Any) -> int:
    """The extent in the example that is being traced. Asking for it adds no guard."""
    return torch.fx.experimental.symbolic_shapes.optimization_hint(extent)


def _evaluated(found: PartialType, bindings: dict[str, Any]) -> tuple[Any, ...] | None:
    if found.shape is None or any(extent is None for extent in found.shape):
        return None
    try:
        return Bindings(bindings).shape(found.shape)  # type: ignore[arg-type]
    except KeyError:  # an extent that inference could only give a name to
        return None


def fake_results(trace: Trace) -> Any:
    """The results as fake tensors. An extent that cannot be written in symbols ties the export to its example."""

    def fake(result: Tensor) -> Tensor:
        if (argument := trace.argument_behind(result)) is not None:
            return argument
        source = trace.source_of(result)
        shape = source[0].shapes[source[1]] if source else None
        if shape is None:
            for tensor in trace.given:
                list(map(int, tensor.shape))  # guards
        device = next((tensor.device for tensor in trace.given if tensor.device.type != "cpu"), "cpu")
        return torch.empty(result.shape if shape is None else shape, dtype=result.dtype, device=device)

    return map_tensors(fake, trace.results)
