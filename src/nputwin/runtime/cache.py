"""The one bounded cache, so that memory stays flat under ever new shapes."""

import contextlib
from typing import TypeVar

Key = TypeVar("Key")
Item = TypeVar("Item")


class Cache(dict[Key, Item]):
    """A dictionary that drops its oldest entry when it is full. Threads may share it, and a look-up takes no lock."""

    def __init__(self, capacity: int = 256) -> None:
        self.capacity = capacity

    def add(self, key: Key, item: Item) -> Item:
        while len(self) >= self.capacity:
            with contextlib.suppress(KeyError, RuntimeError, StopIteration):  # another thread is doing the same
                del self[next(iter(self))]
        self[key] = item
        return item
