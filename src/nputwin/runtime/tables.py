"""Turning a plan's expressions into numbers, for each new shape."""

import itertools
from collections.abc import Iterable, Sequence

import numpy as np

from nputwin.errors import LimitExceeded
from nputwin.formats.dtypes import Array
from nputwin.graph.bindings import Bindings, Formulas
from nputwin.graph.dims import Dim


def _as_words(numbers: list[int]) -> Array:
    try:
        return np.array(numbers, np.int64)
    except OverflowError:
        raise LimitExceeded(f"the run needs {max(numbers):,} bytes or elements, which 64 bits cannot count") from None


def slot_starts(sizes_bytes: Iterable[int], start_bytes: int, alignment: int) -> Array:
    """The offset of each of an arena's slots, and then of its end."""
    sizes = (-(-size // alignment) * alignment for size in sizes_bytes)
    return _as_words(list(itertools.accumulate(sizes, initial=start_bytes)))


class Table:
    """A long list of words, of which few are distinct expressions."""

    def __init__(self, words: Sequence[Dim]) -> None:
        distinct: dict[Dim, int] = {}
        self._choices = np.array([distinct.setdefault(word, len(distinct)) for word in words], np.intp)
        self._numbers = _as_words([word if isinstance(word, int) else 0 for word in distinct])
        expressions = {number: word for word, number in distinct.items() if not isinstance(word, int)}
        self._places, self._formulas = np.array(list(expressions), np.intp), Formulas(list(expressions.values()))

    def bind(self, bindings: Bindings) -> Array:
        numbers = self._numbers.copy()
        numbers[self._places] = _as_words(self._formulas(bindings))
        return numbers[self._choices]
