"""A matrix of weights that is held as codes and scales, which a kernel widens in registers."""

from collections.abc import Callable
from typing import NamedTuple

from nputwin.formats.dtypes import Array, DType
from nputwin.graph.core import Value
from nputwin.graph.types import TensorType


class Coding(NamedTuple):
    """A weight is `(code - zero_point) * scale` in float32, and then perhaps rounded to a narrower type."""

    codes: DType
    block: int
    """So many terms of a column's sum share a scale."""
    zero_point: float | None
    """That of every block, or None if each has its own."""
    rounds_to: DType | None


class Parts(NamedTuple):
    """Each has a row for each column of the matrix."""

    words: Array
    """The codes, in int32 with the first at the low end."""
    scales: Array
    zero_points: Array | None


class ScaledWeights(Value):
    """float32 [terms, columns]. Asking for its `data` expands it, so passes leave it alone.

    If there is a `source`, its bytes are the words. If there are `stored_scales`, their elements are the scales.
    """

    __slots__ = ("coding", "parts", "source", "stored_scales")

    def __init__(
        self,
        type: TensorType,
        expand: Callable[[], Array],
        coding: Coding,
        parts: Callable[[], Parts],
        source: Value | None,
        stored_scales: Value | None,
    ) -> None:
        super().__init__(type, data=expand)
        self.coding, self.parts, self.source, self.stored_scales = coding, parts, source, stored_scales
