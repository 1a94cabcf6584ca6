"""`row` on a GPU: a team of threads for each row.

If a row fits the team's registers, it is read once and every pass works on it there. A longer row is read again in
each pass. The team's size, and with it the order of addition, depends on the shapes alone.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from nputwin.jit.function import Function, Strip
from nputwin.jit.target import Target
from nputwin.jit.vector import Vector, at_most, select
from nputwin.kernels.arithmetic import OPERATIONS
from nputwin.kernels.cuda.threads import WARP, Grid, Thread, dense_places, lanes_for
from nputwin.kernels.family import Launch, Tiling, Word
from nputwin.kernels.formula import Formula, describe
from nputwin.kernels.group import Group
from nputwin.kernels.loops import unravel
from nputwin.kernels.point import Point
from nputwin.kernels.reducers import passes_of
from nputwin.kernels.row import lanes_take_rows
from nputwin.ops.reductions import identity

_BLOCK, _LARGEST_BLOCK = 128, 1024
_TEAM_LIMITS = (256, 512, _LARGEST_BLOCK)
_STRIPS = (4, 7)
"""For each thread: enough loads in flight to hide their latency, and few enough registers to keep many threads."""
_MOST_HELD = 32
"""Elements for each thread; more would spill."""
_ROWS_AHEAD = 4
"""Measured on an H100: rows asked for much earlier leave the cache before their turn."""
_LONGEST_SERIAL_ROW = 512


def tile(group: Group) -> Launch:
    group, tiling = group.coalesced(), Tiling()
    formula, extents = describe(group, tiling, len(group.extents) - 1), tiling.words_for(group.extents)
    outer, inner = extents[: -group.inner], extents[-group.inner :]
    return Launch(Rows(formula, outer, inner, len(tiling.words), lanes_take_rows(group)), tiling, 1, 0)


@dataclass(frozen=True)
class Rows:
    formula: Formula
    outer: tuple[Word, ...]
    inner: tuple[Word, ...]
    words: int
    side_by_side: bool
    """Whether neighbouring rows lie closer than a row's elements, so that a thread for each row reads best."""
    lanes: int = 1
    held: int = 0
    """How many strips each thread keeps in registers; none if the row is too long."""
    most_threads: int = _LARGEST_BLOCK

    def configure(self, words: Sequence[int]) -> Grid:
        rows, length = (math.prod(words[x.position] for x in axes) for axes in (self.outer, self.inner))
        lanes = lanes_for(self.formula, max(self.formula.inner), words[self.inner[-1].position], words)
        strips = length // lanes
        held = _STRIPS[0] if strips <= _STRIPS[0] * _TEAM_LIMITS[0] else min(_STRIPS[-1], _MOST_HELD // lanes)
        team = -(-strips // held)
        if team == 0 or (self.side_by_side and length <= _LONGEST_SERIAL_ROW):
            team, held = 1, 0
        elif team > _LARGEST_BLOCK:
            team, held = _LARGEST_BLOCK, 0
        team = 1 << (team - 1).bit_length() if team <= WARP else -(-team // WARP) * WARP
        teams, most_threads = max(_BLOCK // team, 1), next(limit for limit in _TEAM_LIMITS if team <= limit)
        variant = replace(self, lanes=lanes, held=held, most_threads=most_threads)
        return Grid(variant, -(-rows // teams), (team, teams))

    def emit(self, target: Target) -> Function:
        k, formula = Thread(target, self.words, self.most_threads), self.formula
        outer, inner = (list(map(k.read, axes)) for axes in (self.outer, self.inner))
        member, team, length = k.register("tid.x"), k.register("ntid.x"), math.prod(inner)
        # A thread past the last row or strip repeats that one, so all take part in every exchange.
        number = at_most(k.register("ctaid.x") * k.register("ntid.y") + k.register("tid.y"), math.prod(outer) - 1)
        row = Point(k, formula).at(dict(enumerate(unravel(number, outer))))

        def point_at(first: Vector) -> Point:
            *leading, start = unravel(first, inner)
            return row.at(dict(enumerate(leading, len(outer)))).along(max(formula.inner), Strip(start, self.lanes))

        firsts = [(member + team * strip) * self.lanes for strip in range(self.held)]
        held = [(point_at(at_most(first, length - self.lanes)), first < length) for first in firsts]

        # A large team has too few registers to keep its loads in flight, so it first asks for a row to be cached.
        if self.most_threads > _TEAM_LIMITS[0]:
            later = dict(enumerate(unravel(at_most(number + _ROWS_AHEAD, math.prod(outer) - 1), outer)))
            for point, _ in held:
                for _, place in dense_places(formula, max(formula.inner)):
                    if place.axes() - formula.inner and all(place is not stored for _, stored in formula.stores):
                        k.prefetch(point.at(later).locate(place)[0])

        def strips() -> Iterator[tuple[Point, Vector | None]]:
            for point, exists in held:
                point.values.update(row.values)
                yield point, exists
            if not self.held:
                with k.loop(member * self.lanes, length, team * self.lanes) as first:
                    yield point_at(first), None

        for sweep in passes_of(formula, save=False):
            row.hoist(sweep.roots(formula))
            steps = {n: formula.instructions[n] for n in sweep.reductions}
            names = {n: dict(step.attributes)["combine"] for n, step in steps.items()}
            totals = {n: k.variable(k.constant(identity(names[n], x.dtype), x.dtype)) for n, x in steps.items()}
            for point, exists in strips():
                for n, total in totals.items():
                    combine = OPERATIONS[names[n]][0]
                    grown = combine(total.value, point.value(steps[n].operands[0]).splat(self.lanes).fold(combine))
                    total.value = grown if exists is None else select(exists, grown, total.value)
                for n, place in sweep.stores:
                    point.store(n, place)
            for n, total in totals.items():
                row.values[n] = _across_the_team(k, total.value, OPERATIONS[names[n]][0])
        with k.when(member.equals(0)):
            for n, place in formula.stores:
                if not place.axes() & formula.inner:
                    row.store(n, place)
        k.finish()
        return k


def _across_the_team(k: Thread, x: Vector, combine: Callable[[Vector, Vector], Vector]) -> Vector:
    """Every member gets the same bits. A team is a power of two within one warp, or some whole warps."""
    member, team = k.register("tid.x"), k.register("ntid.x")
    for distance in (1, 2, 4, 8, 16):
        x = select(team > distance, combine(x, k.from_partner(x, distance)), x)
    total, warps = k.variable(x), team // WARP
    with k.when(warps > 1):
        partials = k.shared(x.dtype, _LARGEST_BLOCK // WARP) + k.register("tid.y") * warps
        with k.when((member % WARP).equals(0)):
            (partials + member // WARP).store(x)
        k.barrier()
        total.value = partials.load()
        with k.loop(1, warps) as warp:
            total.value = combine(total.value, (partials + warp).load())
    return total.value
