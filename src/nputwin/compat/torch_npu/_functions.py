"""Everything in `nputwin.npu`, as `torch_npu.NAME` and as `torch.ops.npu.NAME`."""

import inspect
from functools import wraps
from typing import Any

import torch
from torch._C import DispatchKey

from nputwin import npu
from nputwin.compat.torch_npu._calls import Arguments, Function, map_tensors, run, tensors_in
from nputwin.compat.torch_npu._gradients import needing_gradients, with_gradients
from nputwin.compat.torch_npu._onnx_nodes import export_call, export_fake_call
from nputwin.compat.torch_npu._schemas import schema_of
from nputwin.compat.torch_npu._tracing import Trace, fake_results

_library = torch.library.Library("npu", "FRAGMENT")


def _is_watched(arguments: Arguments) -> bool:
    """Whether a tracer, a mode or a subclass expects to see the call go through the dispatcher."""
    tensors = [tensor for item in arguments.values() for tensor in tensors_in(item)]
    return (
        bool(torch._C._len_torch_dispatch_stack())
        or torch.jit.is_tracing()
        or any(tensor.is_meta or torch._C._dispatch_keys(tensor).has(DispatchKey.Python) for tensor in tensors)
    )


class _Operator:
    def __init__(self, name: str, function: Function) -> None:
        self._name, self._function, self._signature = name, function, inspect.signature(function)
        _library.define(schema_of(name, function))
        self._overload = getattr(torch.ops.npu, name).default
        self._written = [x.name for x in self._overload._schema.arguments if x.alias_info]
        self._returns_list = [str(result.type) for result in self._overload._schema.returns] == ["List[Tensor]"]
        _library.impl(name, self._kernel, "CompositeExplicitAutograd")
        _library.impl(name, self._autograd_kernel, "Autograd", with_keyset=True)
        _library.impl(name, self._fake_kernel, "Meta")

    def _bind(self, args: tuple[Any, ...], kwargs: Arguments) -> Arguments:
        try:
            bound = self._signature.bind(*args, **kwargs)
        except TypeError as error:
            raise RuntimeError(f"npu::{self._name}(): {error}. Declaration: {self._overload._schema}") from None
        bound.apply_defaults()
        return bound.arguments

    def _run(self, arguments: Arguments) -> Any:
        results = run(self._function, arguments)
        for name in self._written:
            torch.autograd.graph.increment_version(tensors_in(arguments[name]))
        return results

    def _as_declared(self, results: Any, arguments: Arguments) -> Any:
        """`torch.export` handles an operator that writes to its arguments only if it returns none of them."""
        given = {id(tensor) for item in arguments.values() for tensor in tensors_in(item)}
        results = map_tensors(lambda y: y.clone() if id(y) in given else y, results)
        return list(results) if self._returns_list else results

    def _kernel(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._as_declared(self._run(arguments := self._bind(args, kwargs)), arguments)

    def _fake_kernel(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._as_declared(fake_results(Trace(self._function, arguments := self._bind(args, kwargs))), arguments)

    def _autograd_kernel(self, keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        def below_autograd(_: Arguments) -> Any:
            with torch._C._AutoDispatchBelowAutograd():
                return self._overload.redispatch(keys & torch._C._after_autograd_keyset, *args, **kwargs)

        if wanted := needing_gradients(arguments := self._bind(args, kwargs)):
            results = with_gradients(self._name, below_autograd, arguments, wanted)
            return list(results) if self._returns_list else results
        return below_autograd(arguments)

    def call(self, /, *args: Any, **kwargs: Any) -> Any:
        arguments = self._bind(args, kwargs)
        if _is_watched(arguments):
            if torch.onnx.is_in_onnx_export():
                return (export_call if torch.jit.is_tracing() else export_fake_call)(self._function, arguments)
            return self._overload(*args, **kwargs)
        if wanted := needing_gradients(arguments):
            return with_gradients(self._name, self._run, arguments, wanted)
        return self._run(arguments)


def _public(name: str, function: Function) -> Function:
    call, operator = _Operator(name, function).call, getattr(torch.ops.npu, name)

    @wraps(function)
    def public(*args: Any, **kwargs: Any) -> Any:
        return operator(*args, **kwargs) if torch.compiler.is_dynamo_compiling() else call(*args, **kwargs)

    public.__module__, public.__name__ = "torch_npu", name
    return public


def register() -> dict[str, Any]:
    return {name: _public(name, getattr(npu, name)) for name in npu.__all__}
