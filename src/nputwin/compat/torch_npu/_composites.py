"""Operators that PyTorch splits up by device before any kernel is reached. They run whole, as on the CPU."""

from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey

from nputwin.compat.torch_npu._aliases import on_device, on_host
from nputwin.compat.torch_npu._aten import Kernel, aten_overload, kernel_for, plain_aliases
from nputwin.compat.torch_npu._placement import mixed_devices
from nputwin.compat.torch_npu.npu.random import device_stream

_WHOLE = (
    "scaled_dot_product_attention", "lstm.input", "lstm.data", "gru.input", "gru.data", "lstm_cell", "gru_cell",
)  # fmt: skip
_SPLIT_ALIKE = ("linear", "matmul")
"""These split up alike on every device. They run whole, which is faster, when no gradient is wanted."""
_BINDINGS = {name: getattr(torch._C._nn, name) for name in ("linear", "scaled_dot_product_attention")}
_BINDINGS["matmul"] = torch.matmul
_TRACERS = torch._C.DispatchKeySet(DispatchKey.Python).add(DispatchKey.Functionalize).raw_repr()


class _Alias(torch.autograd.Function):
    """An alias on the other device, through which the gradient flows."""

    @staticmethod
    def forward(ctx: Any, tensor: Tensor) -> Tensor:
        ctx.save_for_backward(tensor)
        return on_device(tensor) if tensor.is_cpu else on_host(tensor)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        _ = ctx.saved_tensors  # PyTorch raises here if the operand was changed in place
        return _Alias.apply(gradient)


def _with_gradients(operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    def moved(name: str, item: Any) -> Any:
        if isinstance(item, list):
            return [moved(name, element) for element in item]
        if not isinstance(item, Tensor) or name == "batch_sizes":
            return item
        if item.is_cpu:
            raise mixed_devices(operator.name(), name)
        return _Alias.apply(item)

    names = (parameter.name for parameter in operator._schema.arguments)
    with torch._C._DisableAutocast(), device_stream():
        result = operator(*map(moved, names, args), **kwargs)
    # A copy, so that changing a result in place cannot reach what the CPU's operator has saved.
    return (
        _Alias.apply(result.clone()) if isinstance(result, Tensor) else tuple(_Alias.apply(x.clone()) for x in result)
    )


def _without_gradients(name: str, overload: str) -> Kernel:
    general, binding = kernel_for(name, overload), _BINDINGS.get(name)

    def kernel(*args: Any, **kwargs: Any) -> Any:
        has_dropout = binding and any(args[4:5])
        if not binding or has_dropout or torch.is_autocast_enabled("cpu") or (aliases := plain_aliases(args)) is None:
            return general(*args, **kwargs)
        for item, alias in zip(args, aliases, strict=True):
            if item is not alias and item.requires_grad:
                alias.requires_grad = True  # matmul folds a batch into one product for a weight that has this flag
        return on_device(binding(*aliases, **kwargs))

    return kernel


def _autograd_kernel(full_name: str, whole: Kernel) -> Kernel:
    name, _, overload = full_name.partition(".")
    operator, splits_alike = aten_overload(name, overload), full_name in _SPLIT_ALIKE

    def kernel(keys: Any, *args: Any, **kwargs: Any) -> Any:
        if keys.raw_repr() & _TRACERS:  # a tracer wants the parts
            return operator.decompose(*args, **kwargs)
        if not (torch.is_grad_enabled() and torch._C._any_requires_grad(*args)):
            return whole(*args, **kwargs)
        if splits_alike:
            return operator._op_dk(DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
        return _with_gradients(operator, args, kwargs)

    return kernel


def register(library: torch.library.Library) -> None:
    for full_name in (*_WHOLE, *_SPLIT_ALIKE):
        name, _, overload = full_name.partition(".")
        whole = _without_gradients(name, overload)
        library.impl(full_name, whole, "PrivateUse1")
        library.impl(full_name, _autograd_kernel(full_name, whole), "AutogradPrivateUse1", with_keyset=True)
