"""Importing this makes a script that was written for CUDA use the `npu` device, for the rest of the process."""

import sys
from collections.abc import Callable
from functools import wraps
from typing import Any

import torch
from torch.utils._device import _device_constructors

from nputwin.compat.torch_npu import npu

_FACTORIES = """
    arange as_tensor asarray bartlett_window blackman_window empty empty_like empty_strided eye from_file full full_like
    get_device_module hamming_window hann_window kaiser_window linspace load logspace normal ones ones_like rand
    rand_like randint randint_like randn randn_like randperm range scalar_tensor set_default_device tensor tril_indices
    triu_indices zeros zeros_like
"""
_METHODS = "new_empty new_empty_strided new_full new_ones new_tensor new_zeros to"
_DEVICE_KEYWORDS = ("device", "device_type", "map_location")


def _moved(item: Any, numbers: bool) -> Any:
    if isinstance(item, str) and item.partition(":")[0] == "cuda":
        return "npu" + item.removeprefix("cuda")
    if isinstance(item, torch.device) and item.type == "cuda":
        return torch.device(_moved(str(item), False))
    if isinstance(item, dict):
        return {_moved(key, False): _moved(target, False) for key, target in item.items()}
    return f"npu:{item}" if numbers and type(item) is int else item


def _redirected(function: Callable[..., Any]) -> Callable[..., Any]:
    takes_number = getattr(function, "__name__", "") in ("to", "to_empty")

    @wraps(function)
    def redirected(*args: Any, **kwargs: Any) -> Any:
        kwargs |= {name: _moved(kwargs[name], True) for name in _DEVICE_KEYWORDS if name in kwargs}
        return function(*[_moved(item, takes_number) for item in args], **kwargs)

    return redirected


def _transfer() -> None:
    _device_constructors()  # this caches the functions that a default device applies to, which must be the originals
    owners: list[tuple[Any, str]] = [
        (torch, _FACTORIES),
        (torch.Tensor, _METHODS),
        (torch.nn.Module, "to to_empty"),
        (torch.autocast, "__init__"),
        (torch.amp.GradScaler, "__init__"),
        (torch.Generator, "__new__"),
        (npu.device, "__init__"),
    ]
    for owner, names in owners:
        for name in names.split():
            setattr(owner, name, _redirected(getattr(owner, name)))
    torch.nn.parameter.UninitializedTensorMixin._allowed_methods.append(torch.Tensor.to)
    for name, item in vars(npu).items():
        if not name.startswith("_") and hasattr(torch.cuda, name):
            setattr(torch.cuda, name, _redirected(item) if callable(item) and not isinstance(item, type) else item)
    sys.modules["torch.cuda.amp"] = npu.amp
    for owner, names in ((torch.Tensor, "cuda is_cuda"), (torch.nn.Module, "cuda")):
        for name in names.split():
            setattr(owner, name, getattr(owner, name.replace("cuda", "npu")))
    torch.Tensor.cuda = _redirected(torch.Tensor.cuda)


_transfer()
