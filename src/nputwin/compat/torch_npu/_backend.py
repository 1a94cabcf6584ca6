"""Making `npu` a device of PyTorch's. This holds for the rest of the process."""

import sys
from typing import Any

import torch
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from nputwin.compat.torch_npu import _aten, _autocast, _composites, _storage, npu
from nputwin.compat.torch_npu.npu import random

_LEGACY_TYPES = {
    "BFloat16": torch.bfloat16, "Bool": torch.bool, "Byte": torch.uint8, "Char": torch.int8, "Double": torch.float64,
    "Float": torch.float32, "Half": torch.float16, "Int": torch.int32, "Long": torch.int64, "Short": torch.int16,
}  # fmt: skip
_ACCELERATOR_FUNCTIONS = (
    "empty_cache", "max_memory_allocated", "max_memory_reserved", "memory_allocated", "memory_reserved", "memory_stats",
    "reset_accumulated_memory_stats", "reset_peak_memory_stats", "synchronize", "current_stream", "set_stream",
)  # fmt: skip
"""In `torch.accelerator` these ask for parts of a device that only C++ can supply."""

_libraries = [torch.library.Library("aten", "IMPL"), torch.library.Library("_", "IMPL")]


class _LegacyType(type):
    """`torch.npu.FloatTensor` and its kin, as constructors and for `isinstance`."""

    dtype: torch.dtype

    def __call__(cls, *args: Any) -> Any:
        return getattr(torch, cls.__name__)(*args).npu()

    def __instancecheck__(cls, item: object) -> bool:
        return isinstance(item, torch.Tensor) and item.device.type == "npu" and item.dtype is cls.dtype


def register() -> None:
    _setup_privateuseone_for_python_backend("npu", npu)
    torch.utils.backend_registration._generate_storage_methods_for_privateuse1_backend("npu")
    kernels, fallbacks = _libraries
    _aten.register(kernels)
    _composites.register(kernels)
    _autocast.register(kernels, fallbacks)
    _storage.register()
    kernels.impl("_pin_memory", lambda self, device=None: self.clone(), "CPU")  # all host memory is the device's
    torch.Generator = random.Generator
    for name in _ACCELERATOR_FUNCTIONS:
        setattr(torch.accelerator, name, getattr(npu, name))
    torch.accelerator.get_memory_info = npu.mem_get_info
    for name, dtype in _LEGACY_TYPES.items():
        setattr(npu, f"{name}Tensor", _LegacyType(f"{name}Tensor", (), {"dtype": dtype, "__module__": "torch.npu"}))
    for name in ("amp", "memory", "random", "streams"):
        sys.modules[f"torch.npu.{name}"] = getattr(npu, name)
