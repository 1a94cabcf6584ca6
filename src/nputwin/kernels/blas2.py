"""`blas2`: one pass over a band of a matrix, to multiply it by a few vectors or to add their outer products.

Memory is the limit, so several rows are read side by side, and nothing outside the band is written or used.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from operator import add
from typing import Any, Literal, NamedTuple

from nputwin.formats import dtypes
from nputwin.graph import dims
from nputwin.jit.function import Function, Strip
from nputwin.jit.memory import Pointer
from nputwin.jit.scheduler import MOST_SHARES
from nputwin.jit.target import Target
from nputwin.jit.vector import Vector, at_least, at_most, fma, select
from nputwin.kernels.family import Kernel, Launch, Machine, Strided, Tiling
from nputwin.kernels.group import Group
from nputwin.kernels.loops import LANES, unravel
from nputwin.ops.blas2 import BLOCK_ROWS

NAME = "blas2"

Work = Literal["along", "down", "update"]

_ROWS_PER_PASS = 8
"""Matrix rows that GEMV streams together. Halved for two vectors or a rank-k update."""
_TASK_ELEMENTS = 1 << 18
_FIRST_LINES = 4
"""Of each of the next rows, that are asked for early. The processor takes a while to notice a new stream."""


def supports(group: Group) -> str | None:
    if group.anchor is None or group.anchor.node.op not in ("band_product", "band_update"):
        return "it takes only the band of a matrix"
    return None if all(x.strides[-1] in (0, 1) for x in group.anchor.operands) else "rows must be contiguous"


def tile(group: Group, machine: Machine) -> list[Launch]:
    assert group.anchor is not None
    node, tiling = group.anchor.node, Tiling()
    (rows, columns), (slope, start, stop), count = (
        node.inputs[0].shape,
        node.attributes["band"],
        node.inputs[1].shape[0],
    )
    work: Work = "update" if node.op == "band_update" else "down" if node.attributes["down"] else "along"
    size = (
        BLOCK_ROWS if work == "down" else dims.round_up(_TASK_ELEMENTS // dims.maximum(columns, 1) + 1, _ROWS_PER_PASS)
    )
    blocks = dims.ceil_div(rows, size)
    shares = dims.maximum(dims.minimum(blocks, min(machine.threads, MOST_SHARES)), 1)
    tasks, cycles = dims.round_up(blocks, shares), columns * dims.minimum(size, rows)
    edges = (-slope * rows if start is None else start, columns if stop is None else stop)
    places = tuple(map(tiling.strided, (*group.anchor.operands, group.stores[0][1])))
    routine = Blas2(work, int(count), places, tiling.named(_Sizes(rows, columns, size, shares, slope, *edges)))
    return [Launch(routine, tiling, tasks, cycles // 2)]


class _Sizes(NamedTuple):
    rows: Any
    columns: Any
    rows_per_task: Any
    shares: Any
    slope: Any
    start: Any
    stop: Any


class _Rows(NamedTuple):
    """Neighbouring rows, and where the band starts and stops in each."""

    numbers: Sequence[Vector]
    starts: Sequence[Vector]
    stops: Sequence[Vector]
    columns: Vector

    def sweep(self, k: Kernel) -> Iterator[tuple[Sequence[int], Strip]]:
        """Each strip of the band, with the rows that take it together."""
        (_, starts, stops, _), rows = self, range(len(self.numbers))
        shared = (starts[-1], at_least(stops[0], starts[-1]))
        yield from ((rows, strip) for strip in k.strips(*shared, LANES))
        for n in rows if len(rows) > 1 else ():
            for begin, end in ((starts[n], at_most(shared[0], stops[n])), (shared[1], stops[n])):
                with k.loop(begin, end, LANES) as column:
                    yield [n], Strip(column, LANES, at_most(end - column, LANES))

    def whole_strips(self, k: Kernel) -> Iterator[tuple[Strip, list[Vector] | None]]:
        """Strips that cover the band for all rows; at its edges, with each row's lanes inside. Part stores are slow."""
        _, starts, stops, columns = self
        begin = at_most((starts[-1] + (LANES - 1)) & -LANES, columns & -LANES)
        end = at_least(stops[0] & -LANES, begin)
        with k.loop(begin, end, LANES) as column:
            yield Strip(column, LANES), None
        for span in ((starts[0] & -LANES, begin), (end, at_most((stops[-1] + (LANES - 1)) & -LANES, columns))):
            for strip in k.strips(*span, LANES):
                edges = zip(starts, stops, strict=True)
                yield strip, [_before(stop, strip) & ~_before(start, strip) for start, stop in edges]


@dataclass(frozen=True)
class Blas2:
    work: Work
    vectors: int
    places: tuple[Strided, ...]
    """The matrix, the vectors and the result."""
    sizes: _Sizes

    def emit(self, target: Target) -> Function:
        k = Kernel(target)
        k.wants_all_passes = True
        rows, columns, size, shares, slope, start, stop = k.read_named(self.sizes)
        # Blocks are dealt to the threads' shares back and forth, the longest rows first, so that threads end together.
        last = (rows - 1) // size
        share, turn = unravel(k.task, [shares, last // shares + 1])
        rank = turn * shares + select((turn & 1).equals(0), share, shares - 1 - share)
        with k.when(rank > last):
            k.finish()
        task = select((slope > 0) & (stop < columns), last - rank, rank)
        top, bottom, is_down = task * size, at_most(task * size + size, rows), self.work == "down"

        def edges(row: Vector) -> list[Vector]:
            return [at_most(at_least(slope * row + edge, 0), columns) for edge in (start, stop)]

        def lines(place: Strided) -> list[Pointer]:
            block = [task] if len(place.strides) == 3 else []
            return [place.at(k, [*block, k.constant(number)]) for number in range(self.vectors)]

        for sums in lines(self.places[-1]) if is_down else ():
            for strip in k.strips(0, columns, LANES):
                (sums + strip.start).store_strip(strip, k.constant(0, dtypes.float32))
        together = _ROWS_PER_PASS if self.vectors == 1 and self.work != "update" else _ROWS_PER_PASS // 2
        whole = bottom - (bottom - top) % together
        for begin, end, count in ((top, whole, together), (whole, bottom, 1)):
            with k.loop(begin, end, count) as row:
                block = [row + n for n in range(count)]
                starts, stops = zip(*map(edges, block), strict=True)
                getattr(self, f"_{self.work}")(k, _Rows(block, starts, stops, columns), *map(lines, self.places[1:]))
        if self.work == "update":
            self._copy_outside(k, top, bottom, columns, edges)
        k.finish()
        return k

    def _load(self, k: Kernel, row: Vector, strip: Strip) -> Vector:
        return (self.places[0].at(k, [row]) + strip.start).load_strip(strip)

    def _along(self, k: Kernel, block: _Rows, x: list[Pointer], y: list[Pointer]) -> None:
        sums = [[k.variable(k.constant(0, dtypes.float32, LANES // 2)) for _ in x] for _ in block.numbers]
        for numbers, strip in block.sweep(k):
            factors = [_halves((vector + strip.start).load_strip(strip)) for vector in x]
            for n in numbers:
                elements = _halves(self._load(k, block.numbers[n], strip))
                for total, factor in zip(sums[n], factors, strict=True):
                    total.value = fma(elements[1], factor[1], fma(elements[0], factor[0], total.value))
        for row, totals in zip(block.numbers, sums, strict=True):
            for result, total in zip(y, totals, strict=True):
                (result + row).store(total.value.fold(add))

    def _down(self, k: Kernel, block: _Rows, x: list[Pointer], y: list[Pointer]) -> None:
        factors = [[(vector + row).load() for row in block.numbers] for vector in x]
        for row, start in zip(block.numbers, block.starts, strict=True):
            for line in range(_FIRST_LINES):
                (self.places[0].at(k, [row + len(block.numbers)]) + start + line * LANES).prefetch()
        for strip, inside in block.whole_strips(k):
            elements = [self._load(k, row, strip) for row in block.numbers]
            for result, factor in zip(y, factors, strict=True):
                total = (result + strip.start).load_strip(strip)
                for n, element in enumerate(elements):
                    added = fma(element, factor[n], total)
                    total = added if inside is None else select(inside[n], added, total)
                (result + strip.start).store_strip(strip, total)

    def _update(self, k: Kernel, block: _Rows, u: list[Pointer], v: list[Pointer], _: list[Pointer]) -> None:
        factors = [[(vector + row).load() for vector in u] for row in block.numbers]
        for numbers, strip in block.sweep(k):
            others = [(vector + strip.start).load_strip(strip) for vector in v]
            for n, total in [(n, self._load(k, block.numbers[n], strip)) for n in numbers]:
                for factor, other in zip(factors[n], others, strict=True):
                    total = fma(factor, other, total)
                (self.places[-1].at(k, [block.numbers[n]]) + strip.start).store_strip(strip, total)

    def _copy_outside(
        self, k: Kernel, top: Vector, bottom: Vector, columns: Vector, edges: Callable[[Vector], list[Vector]]
    ) -> None:
        """Unless the matrix is updated in place."""
        source, result = (k.pointer(place.address).address for place in (self.places[0], self.places[-1]))
        with k.when(source.differs(result)), k.loop(top, bottom) as row:
            start, stop = edges(row)
            for span in ((k.constant(0), start), (stop, columns)):
                for strip in k.strips(*span, LANES):
                    (self.places[-1].at(k, [row]) + strip.start).store_strip(strip, self._load(k, row, strip))


def _before(column: Vector, strip: Strip) -> Vector:
    return strip._replace(existing=at_most(at_least(column - strip.start, 0), LANES)).mask()


def _halves(x: Vector) -> list[Vector]:
    return [x.shuffle(range(first, first + LANES // 2)) for first in (0, LANES // 2)]
