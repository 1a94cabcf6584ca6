"""Real and complex arithmetic on real tensors.

Complex data comes in one of two views. As *pairs*, it is floats with a last axis of 2. *Packed*, each number is one
unsigned integer with the real part in its low half: a kernel then loads and stores whole vectors, where pairs would
need a stride of 2, and an update is elementwise, so it can be made in place.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from nputwin.dialects.operator import Dialect
from nputwin.formats import dtypes
from nputwin.formats.dtypes import DType
from nputwin.lang import functions as fn
from nputwin.lang.checks import may_match, require, require_dtype
from nputwin.lang.tensor import Tensor, cast

dialect = Dialect("sip", ("sip",))

BLOCK = 4096
"""Elements of a long vector that one row of a kernel reduces. Threads share the rows."""

_PARTS = {dtypes.uint64: dtypes.float32, dtypes.uint32: dtypes.float16}


@dataclass(frozen=True)
class Numbers:
    """A tensor of real numbers as one float32 part, or of complex numbers as two."""

    parts: tuple[Tensor, ...]

    @classmethod
    def of(cls, x: Tensor) -> Numbers:
        """From float32, or from packed complex64 or complex32."""
        require_dtype([dtypes.float32, *_PARTS], operand=x)
        if x.dtype not in _PARTS:
            return cls((x,))
        part = _PARTS[x.dtype]
        halves = (cast(half, dtypes.unsigned_like(part)) for half in (x, x >> part.bits))
        return cls(tuple(cast(fn.bitcast(half, part), dtypes.float32) for half in halves))

    def stored_as(self, dtype: DType) -> Tensor:
        require(len(self.parts) == 1 + (dtype in _PARTS), "the operands must all be real, or all be complex")
        if dtype not in _PARTS:
            return cast(self.parts[0], dtype)
        part = _PARTS[dtype]
        low, high = (cast(fn.bitcast(cast(x, part), dtypes.unsigned_like(part)), dtype) for x in self.parts)
        return low | high << part.bits

    def map(self, function: Callable[[Tensor], Tensor]) -> Numbers:
        return Numbers(tuple(map(function, self.parts)))

    def conjugate(self, wanted: bool = True) -> Numbers:
        return Numbers((self.parts[0], *(-x for x in self.parts[1:]))) if wanted else self

    def sum(self, axis: int = -1) -> Numbers:
        return self.map(lambda x: fn.reduce_sum(x, axis))

    def __add__(self, other: Numbers) -> Numbers:
        return Numbers(tuple(x + y for x, y in zip(self.parts, other.parts, strict=True)))

    def __mul__(self, other: Numbers) -> Numbers:
        if len(other.parts) == 1:
            return self.map(lambda x: x * other.parts[0])
        (a, b), (c, d) = self.parts, other.parts
        return Numbers((a * c - b * d, a * d + b * c))


def by_blocks(reduce: Callable[..., Tensor], operands: Sequence[Tensor]) -> Tensor:
    """Apply a reduction of the last axis to each block of it, and stack the results. The last block may be empty."""
    *leading, length = operands[0].shape
    count, size = length // BLOCK, BLOCK
    whole = [fn.move_axis(fn.narrow(x, -1, 0, count * size).reshape(*leading, count, size), -2, 0) for x in operands]
    rest = [fn.narrow(x, -1, count * size, length - count * size)[None] for x in operands]
    return fn.concat([reduce(*whole), reduce(*rest)], 0)


def total(partial_sums: Tensor) -> Numbers:
    """The sum of what `by_blocks` gave, taken in float64."""
    sums = Numbers.of(partial_sums).map(lambda x: cast(x, dtypes.float64)).sum(0)
    return sums.map(lambda x: cast(x, dtypes.float32))


def require_vectors(x: Tensor, y: Tensor) -> None:
    require(x.rank == 1 and may_match(x.shape, y.shape), "x and y must be vectors of one length", x=x, y=y)
