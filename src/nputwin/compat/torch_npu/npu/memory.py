"""Memory figures: the bytes of live `npu` tensors. Nothing is cached or padded, so reserved equals allocated."""

import os
from typing import Any

from nputwin.compat.torch_npu._aliases import allocated_bytes, peak_bytes
from nputwin.compat.torch_npu._placement import check_index

__all__ = [
    "empty_cache", "max_memory_allocated", "max_memory_cached", "max_memory_reserved", "mem_get_info",
    "memory_allocated", "memory_cached", "memory_reserved", "memory_stats", "memory_summary",
    "reset_accumulated_memory_stats", "reset_max_memory_allocated", "reset_max_memory_cached",
    "reset_peak_memory_stats",
]  # fmt: skip

TOTAL_BYTES = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
"""The device's memory is the machine's."""


def memory_allocated(device: Any = None) -> int:
    check_index(device)
    return allocated_bytes.value


def max_memory_allocated(device: Any = None) -> int:
    check_index(device)
    return peak_bytes.value


def reset_peak_memory_stats(device: Any = None) -> None:
    peak_bytes.value = memory_allocated(device)


def reset_accumulated_memory_stats(device: Any = None) -> None:
    """No figure accumulates."""


def empty_cache() -> None:
    """A tensor's memory is freed with it."""


def mem_get_info(device: Any = None) -> tuple[int, int]:
    return max(TOTAL_BYTES - memory_allocated(device), 0), TOTAL_BYTES


def memory_stats(device: Any = None) -> dict[str, int]:
    figures = {"current": memory_allocated(device), "peak": max_memory_allocated(device)}
    kinds = ("active", "allocated", "requested", "reserved")
    return {f"{kind}_bytes.all.{when}": size for kind in kinds for when, size in figures.items()}


def memory_summary(device: Any = None, abbreviated: bool = False) -> str:
    return f"npu:0: {memory_allocated(device):,} bytes allocated, {max_memory_allocated(device):,} at the peak\n"


memory_reserved = memory_cached = memory_allocated
max_memory_reserved = max_memory_cached = max_memory_allocated
reset_max_memory_allocated = reset_max_memory_cached = reset_peak_memory_stats
