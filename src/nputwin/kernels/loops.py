"""What the families' loops share: the width of a strip, large results, and counting through positions."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from operator import and_

from nputwin.graph import dims
from nputwin.graph.dims import Dim
from nputwin.jit.vector import Vector, at_most, select
from nputwin.kernels.family import Address, Kernel, TiledFunction, Tiling, Word
from nputwin.kernels.formula import Formula
from nputwin.kernels.group import Group

LANES = 16
"""Logical lanes, on every processor, so that sums are added in one order. LLVM fits them to its registers."""

_LONG_ROW = 256
_FEW_STREAMS = 8
"""With more loads, as a window has, one strip has work enough to overlap."""
_LARGE_BYTES = 24 << 20


def too_short(group: Group) -> int:
    """An axis of at most this extent would leave most lanes idle. Part of a strip of look-ups is slower still."""
    return LANES // 2 if any(term.op == "bound" for term in group.terms) else LANES // 4


def strips_at_once(formula: Formula, length: Dim) -> int:
    """Two fill a cache line with 16-bit elements, and overlap their work. It costs more code, so only for long rows."""
    is_short, last_axis = isinstance(length, int) and length < _LONG_ROW, len(formula.stores[0][1].strides) - 1
    return 2 if not is_short and 0 < len(formula.streams(last_axis)) <= _FEW_STREAMS else 1


def is_large(tiling: Tiling, group: Group) -> Word | None:
    """Whether the results would push themselves out of the last cache before anything reads them. None if never."""
    buffers = [place.buffer for _, place in group.stores if place.buffer is not None]
    answer = dims.minimum(sum(x.type.size * x.dtype.itemsize for x in buffers) // _LARGE_BYTES, 1)
    return None if dims.is_literal(answer, 0) else tiling.word(answer)


def bypasses_caches(k: TiledFunction, formula: Formula, large: Word | None) -> Vector | None:
    """Large results are written without being read first, unless they replace what is being read anyway."""
    if large is None or not k.target.is_x86:
        return None
    loads = [step.place for step in formula.instructions if step.op == "load" and step.place]
    read, written = (
        [k.pointer(x.start).address for x in places if isinstance(x.start, Address)]
        for places in (loads, [place for _, place in formula.stores])
    )
    return reduce(and_, (x.differs(y) for x in read for y in written), k.read(large).differs(0))


def unravel(number: Vector, extents: Sequence[Vector]) -> list[Vector]:
    """The position with this number, counting along the last axis first."""
    position = []
    for extent in reversed(extents[1:]):
        position.append(number % extent)
        number = number // extent
    return [number, *reversed(position)][: len(extents)]


@contextmanager
def each_position(
    k: Kernel, first: Vector, stop: Vector, extents: Sequence[Vector]
) -> Iterator[tuple[Vector, list[Vector]]]:
    """Loop over positions by number. It counts like an odometer, so that only the first takes a division."""
    if len(extents) < 2:
        with k.loop(first, stop) as number:
            yield number, [number][: len(extents)]
        return
    counters, start = [k.variable(place) for place in unravel(first, extents)], k.variable(first)
    with k.forever() as runs:
        runs.leave_if((begun := start.value) >= stop)
        *outer, column = (counter.value for counter in counters)
        with k.loop(0, length := at_most(extents[-1] - column, stop - begun)) as step:
            yield begun + step, [*outer, column + step]
        start.value, carry = begun + length, length
        for axis, counter in reversed(list(enumerate(counters))):
            moved = counter.value + carry
            wraps = moved.equals(extents[axis])
            counter.value, carry = select(wraps, 0, moved) if axis else moved, wraps.to(carry.dtype)
