"""Turning a plan's expressions into numbers, for each new shape."""

import itertools
from collections.abc import Sequence

import numpy as np

from nputwin.errors import LimitExceeded
from nputwin.formats.dtypes import Array
from nputwin.graph.bindings import Bindings
from nputwin.graph.core import Value
from nputwin.graph.dims import Dim
from nputwin.planner.buffers import Arena
from nputwin.planner.plan import Plan


def numbered_buffers(plan: Plan) -> dict[Value, int]:
    """Inputs come first, and then outputs."""
    listed = [*plan.graph.inputs, *plan.output_buffers, *(x for step in plan.steps for x in step.buffers())]
    return {buffer: number for number, buffer in enumerate(dict.fromkeys(listed))}


def _as_words(numbers: list[int]) -> Array:
    try:
        return np.array(numbers, np.int64)
    except OverflowError:
        raise LimitExceeded(f"the run needs {max(numbers):,} bytes or elements, which 64 bits cannot count") from None


def arena_offsets(arena: Arena, bindings: Bindings, start_bytes: int, alignment: int) -> tuple[Array, int]:
    """The offset of each buffer of `arena.slot_of`, and where the arena ends."""
    sizes = (-(-max(map(bindings, sizes)) // alignment) * alignment for sizes in arena.sizes_bytes)
    starts = _as_words(list(itertools.accumulate(sizes, initial=start_bytes)))
    return starts[list(arena.slot_of.values())], int(starts[-1])


class Table:
    """A long list of words, of which few are distinct expressions."""

    def __init__(self, words: Sequence[Dim]) -> None:
        distinct: dict[Dim, int] = {}
        self._choices = np.array([distinct.setdefault(word, len(distinct)) for word in words], np.intp)
        self._numbers = _as_words([word if isinstance(word, int) else 0 for word in distinct])
        self._expressions = {number: word for word, number in distinct.items() if not isinstance(word, int)}

    def bind(self, bindings: Bindings) -> Array:
        numbers = self._numbers.copy()
        numbers[list(self._expressions)] = _as_words(list(map(bindings, self._expressions.values())))
        return numbers[self._choices]
