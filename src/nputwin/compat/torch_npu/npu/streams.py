"""Streams and events. Every call has finished when it returns, so there is never anything to wait for."""

import itertools
import threading
import time
from typing import Any, Self

import torch

from nputwin.compat.torch_npu._placement import check_index

__all__ = [
    "Event",
    "Stream",
    "StreamContext",
    "current_stream",
    "default_stream",
    "set_stream",
    "stream",
    "synchronize",
]

_numbers = itertools.count()
_thread = threading.local()


class Event:
    def __init__(self, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False) -> None:
        self._is_timed = enable_timing
        self._recorded_at: float | None = None

    def record(self, stream: "Stream | None" = None) -> None:
        self._recorded_at = time.perf_counter()

    def elapsed_time(self, end_event: "Event") -> float:
        """In milliseconds of this machine's time, which says nothing of a device's."""
        if not (self._is_timed and end_event._is_timed):
            raise RuntimeError("Both events must be created with argument 'enable_timing=True'.")
        if self._recorded_at is None or end_event._recorded_at is None:
            raise RuntimeError("Both events must be recorded before calculating elapsed time.")
        return (end_event._recorded_at - self._recorded_at) * 1000

    def query(self) -> bool:
        return True

    def wait(self, stream: "Stream | None" = None) -> None: ...

    def synchronize(self) -> None: ...


class Stream(torch.Stream):
    """A `torch.Stream`, so that `Tensor.record_stream` takes it."""

    def __new__(cls, device: Any = None, priority: int = 0, **options: Any) -> Self:
        check_index(device)
        kind = int(torch._C._autograd.DeviceType.PrivateUse1)
        return super().__new__(cls, stream_id=next(_numbers), device_index=0, device_type=kind)

    def __init__(self, device: Any = None, priority: int = 0, **options: Any) -> None:
        self._contexts: list[StreamContext] = []

    @property
    def npu_stream(self) -> int:
        return self.stream_id

    def record_event(self, event: Any = None) -> Any:
        event = event or Event()
        event.record(self)
        return event

    def wait_event(self, event: Any) -> None: ...

    def wait_stream(self, stream: Any) -> None: ...

    def __enter__(self) -> Self:
        self._contexts.append(context := StreamContext(self))
        context.__enter__()
        return self

    def __exit__(self, *exception: object) -> None:
        self._contexts.pop().__exit__()


class StreamContext:
    def __init__(self, stream: Stream | None) -> None:
        self._stream = stream

    def __enter__(self) -> None:
        self._previous = current_stream()
        set_stream(self._stream)

    def __exit__(self, *exception: object) -> None:
        set_stream(self._previous)


_default = Stream()
stream = StreamContext


def default_stream(device: Any = None) -> Stream:
    check_index(device)
    return _default


def current_stream(device: Any = None) -> Stream:
    return vars(_thread).get("stream", default_stream(device))


def set_stream(stream: Stream | None) -> None:
    if stream is not None:
        _thread.stream = stream


def synchronize(device: Any = None) -> None:
    check_index(device)
