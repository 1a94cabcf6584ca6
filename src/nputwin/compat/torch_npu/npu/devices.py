"""The one device, and its settings."""

from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch

from nputwin.compat.torch_npu._limits import device_name
from nputwin.compat.torch_npu._placement import check_index
from nputwin.compat.torch_npu.npu.memory import TOTAL_BYTES

__all__ = [
    "aclnn", "config", "conv", "current_device", "device", "device_count", "device_of", "get_amp_supported_dtype",
    "get_autocast_dtype", "get_device_name", "get_device_properties", "get_soc_version", "init", "is_autocast_enabled",
    "is_available", "is_bf16_supported", "is_current_stream_capturing", "is_initialized", "is_jit_compile_false",
    "matmul", "set_autocast_dtype", "set_autocast_enabled", "set_compile_mode", "set_device", "set_option",
]  # fmt: skip

# These choose among a device's kernels and layouts. They can be set and read, and change no result here.
config = SimpleNamespace(allow_internal_format=False)
matmul = SimpleNamespace(allow_hf32=False)
conv = SimpleNamespace(allow_hf32=True)
aclnn = SimpleNamespace(allow_hf32=True)
_options: dict[str, Any] = {"jit_compile": False}

is_autocast_enabled = partial(torch.is_autocast_enabled, "npu")
set_autocast_enabled = partial(torch.set_autocast_enabled, "npu")
get_autocast_dtype = partial(torch.get_autocast_dtype, "npu")
set_autocast_dtype = partial(torch.set_autocast_dtype, "npu")


class _Properties(NamedTuple):
    name: str
    total_memory: int


class device:
    def __init__(self, device: Any) -> None:
        check_index(device)

    def __enter__(self) -> None: ...

    def __exit__(self, *exception: object) -> None: ...


class device_of(device):
    def __init__(self, tensor: Any) -> None:
        super().__init__(tensor.get_device())


def is_available() -> bool:
    return True


def is_current_stream_capturing() -> bool:
    return False


def is_bf16_supported(including_emulation: bool = False) -> bool:
    return True


def init() -> None:
    """The import has done it all."""


def device_count() -> int:
    return 1


def current_device() -> int:
    return 0


def get_device_name(device_name: Any = None) -> str:
    return get_device_properties(device_name).name


def get_device_properties(device: Any = None) -> _Properties:
    check_index(device)
    return _Properties(device_name(), TOTAL_BYTES)


def get_soc_version() -> int:
    """torch_npu's number for the 950, or for the 910B4."""
    return 260 if "950" in device_name() else 224


def get_amp_supported_dtype() -> list[torch.dtype]:
    return [torch.float16, torch.bfloat16, torch.float32]


def set_option(option: dict[str, Any]) -> None:
    _options.update(option)


def set_compile_mode(jit_compile: bool = False) -> None:
    _options["jit_compile"] = jit_compile


def is_jit_compile_false() -> bool:
    return not _options["jit_compile"]


is_initialized, set_device = is_available, check_index
