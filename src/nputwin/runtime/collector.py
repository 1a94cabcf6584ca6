"""Loading and planning make many objects and no cycles, so Python's collector would only walk them in vain."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_MANY_OBJECTS = 20_000
_promotions = iter(range(1, 5))
"""Each puts off the next full collection, so only a process's first loads and plans get one."""


@contextmanager
def collector_paused() -> Iterator[None]:
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            if gc.get_count()[0] > _MANY_OBJECTS and not gc.get_freeze_count() and next(_promotions, 0):
                gc.freeze()  # with `unfreeze`, this makes them old at once; the next collection would walk them all
                gc.unfreeze()
            gc.enable()
