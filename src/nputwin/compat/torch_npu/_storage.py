"""Storages on the `npu` device, which saving, loading and copying need. Python cannot give PyTorch an allocator."""

from typing import Any

import torch
from torch import UntypedStorage

_new, _resize = UntypedStorage.__new__, UntypedStorage.resize_


def _new_storage(cls: type[UntypedStorage], *args: Any, device: Any = None, **kwargs: Any) -> Any:
    if device is None or torch.device(device).type != "npu":
        return _new(cls, *args, **kwargs) if device is None else _new(cls, *args, device=device, **kwargs)
    if args and not isinstance(args[0], int):
        return torch.tensor(args[0], dtype=torch.uint8, device=device).untyped_storage()
    return torch.empty(args[0] if args else 0, dtype=torch.uint8, device=device).untyped_storage()


def _resize_storage(self: UntypedStorage, size: int) -> Any:
    if self.device.type != "npu":
        return _resize(self, size)
    resized = UntypedStorage(size, device=self.device)
    if kept := min(size, self.nbytes()):
        resized[:kept].copy_(self[:kept])
    self._swap_data_ptr_(UntypedStorage(0, device=self.device))
    self._swap_data_ptr_(resized)
    return self


def register() -> None:
    UntypedStorage.__new__ = staticmethod(_new_storage)
    UntypedStorage.resize_ = _resize_storage
