"""Moving a call's arguments to the host and its results back, and the errors of a device that is misused."""

from typing import Any

import torch
from torch import Tensor

from nputwin.compat.torch_npu._aliases import on_device, on_host

CPU = torch.device("cpu")


def check_index(device: Any) -> None:
    """Refuse any device but `npu:0`. None and a negative index mean the current device."""
    if device is not None and not isinstance(device, int):
        if (device := torch.device(device)).type != "npu":
            raise ValueError(f"Expected a npu device, but got: {device}")
        device = device.index
    if device is not None and device > 0:
        raise RuntimeError(f"Invalid device ID {device}: nputwin's torch_npu has one device, npu:0")


def mixed_devices(operator: str, argument: str) -> RuntimeError:
    """The first words are PyTorch's, which programs and tests look for."""
    return RuntimeError(
        "Expected all tensors to be on the same device, but found at least two devices, npu:0 and cpu! "
        f"The argument {argument!r} of {operator} is on the CPU."
    )


def host_view(tensor: Tensor) -> Tensor:
    """The CPU alias of a tensor, with its conjugate and negative bits. A CPU tensor is its own."""
    if tensor.is_cpu:
        return tensor
    alias = on_host(tensor)
    if tensor.is_conj():
        torch._C._set_conj(alias, True)
    if tensor.is_neg():
        torch._C._set_neg(alias, True)
    return alias


def to_device(result: Any, originals: dict[int, Tensor]) -> Any:
    """Results as `npu` tensors. `originals` has the argument behind each alias, by the alias's `id`."""
    if isinstance(result, Tensor):
        if id(result) in originals:
            return originals[id(result)]
        if result.layout is not torch.strided or result.is_quantized:
            raise NotImplementedError("nputwin's torch_npu has no sparse or quantized tensors")
        return on_device(result.resolve_conj().resolve_neg())
    if isinstance(result, list | tuple):
        return (list if isinstance(result, list) else tuple)([to_device(item, originals) for item in result])
    return result
