"""Seeds. The device has a stream of its own, which gives the numbers that the CPU's gives for the same seed."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

__all__ = [
    "default_generators", "get_rng_state", "get_rng_state_all", "initial_seed", "manual_seed", "manual_seed_all",
    "seed", "seed_all", "set_rng_state", "set_rng_state_all",
]  # fmt: skip

_Generator: Any = torch._C.Generator


class _AnyGenerator(type(_Generator)):  # type: ignore[misc]
    def __instancecheck__(cls, item: object) -> bool:
        return isinstance(item, _Generator) if cls is Generator else type.__instancecheck__(cls, item)


class Generator(_Generator, metaclass=_AnyGenerator):
    """Takes the place of `torch.Generator`, which cannot make one for a device that is written in Python."""

    def __new__(cls, device: Any = "cpu") -> Any:
        if torch.device(device).type == "npu":
            return _Generator.__new__(_DeviceGenerator)
        return _Generator.__new__(_Generator if cls is Generator else cls, device)


class _DeviceGenerator(Generator):
    @property
    def device(self) -> torch.device:
        return torch.device("npu", 0)

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, (self.get_state(),)


def _restored(state: torch.Tensor) -> _Generator:
    return Generator("npu").set_state(state)


_default = _Generator.__new__(_DeviceGenerator)
_default.manual_seed(torch.initial_seed())
default_generators = (_default,)
_lock = threading.RLock()


@contextmanager
def device_stream() -> Iterator[None]:
    """CPU kernels draw from the device's stream. Many take no generator, so the CPU's default lends itself."""
    with _lock:
        cpu_state = torch.default_generator.get_state()
        torch.default_generator.set_state(device_state := _default.get_state())
        try:
            yield
        finally:
            if not torch.equal(drawn := torch.default_generator.get_state(), device_state):
                _default.set_state(drawn)
            torch.default_generator.set_state(cpu_state)


def manual_seed(seed: int) -> None:
    _default.manual_seed(int(seed))


def seed() -> None:
    _default.seed()


def initial_seed() -> int:
    return _default.initial_seed()


def get_rng_state(device: Any = "npu") -> torch.Tensor:
    return _default.get_state()


def set_rng_state(new_state: torch.Tensor, device: Any = "npu") -> None:
    _default.set_state(new_state)


def get_rng_state_all() -> list[torch.Tensor]:
    return [get_rng_state()]


def set_rng_state_all(new_states: Iterable[torch.Tensor]) -> None:
    (state,) = new_states
    set_rng_state(state)


manual_seed_all, seed_all = manual_seed, seed
