"""Skipping every check and look-up for a call that is like an earlier one, since they outweigh a short kernel."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from nputwin.errors import Error, LimitExceeded
from nputwin.formats.dtypes import Array
from nputwin.runtime.engine import Bound

FastPath = Callable[..., list[Array]]
"""Repeats a run. It takes the inputs in order, and perhaps an array or None for each output, to write into."""


def call_key(items: Sequence[Any], *others: object) -> object:
    """What checks and plans depend on. None unless every item is a plain array."""
    parts = [*others]
    for x in items:
        if type(x) is not np.ndarray:
            return None
        parts += x.dtype, x.shape
    return tuple(parts)


def out_of_memory(error: MemoryError) -> LimitExceeded:
    return LimitExceeded(f"the run needs more memory than is free: {error}")


def _reordering(names: Sequence[str], wanted: Sequence[str]) -> list[int] | None:
    positions = {name: position for position, name in enumerate(names)}
    return None if list(names) == list(wanted) else [positions[name] for name in wanted]


@contextmanager
def naming(origin: str) -> Iterator[None]:
    try:
        yield
    except MemoryError as error:
        raise out_of_memory(error)._at(origin) from None
    except Error as error:
        raise error._at(origin) from error.__cause__


def by_plan(
    bound: Bound, read: list[str], written: list[str], names: Sequence[str], wanted: Sequence[str], origin: str
) -> FastPath:
    inputs, outputs, targets = _reordering(names, read), _reordering(written, wanted), _reordering(wanted, written)
    nowhere = [None] * len(wanted)

    def run(given: Sequence[Array], out: Sequence[Array | None] = ()) -> list[Array]:
        out = nowhere if not out else out if targets is None else [out[n] for n in targets]
        try:
            results = bound.run(given if inputs is None else [given[n] for n in inputs], out)
        except (Error, MemoryError):
            with naming(origin):
                raise
        return results if outputs is None else [results[n] for n in outputs]

    return run
