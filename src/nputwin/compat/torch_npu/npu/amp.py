"""Mixed precision: PyTorch's own classes, for the `npu` device."""

from functools import partial
from typing import Any

import torch

__all__ = ["GradScaler", "autocast", "custom_bwd", "custom_fwd"]


class autocast(torch.autocast):
    def __init__(self, enabled: bool = True, dtype: torch.dtype = torch.float16, cache_enabled: bool = True) -> None:
        super().__init__("npu", dtype, enabled, cache_enabled)


class GradScaler(torch.amp.GradScaler):
    def __init__(
        self,
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        dynamic: bool = True,
        enabled: bool = True,
    ) -> None:
        super().__init__("npu", init_scale, growth_factor, backoff_factor, growth_interval, enabled)
        if not dynamic:
            self._growth_factor = self._backoff_factor = 1.0


custom_fwd: Any = partial(torch.amp.custom_fwd, device_type="npu")
custom_bwd: Any = partial(torch.amp.custom_bwd, device_type="npu")
