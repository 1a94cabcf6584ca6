"""`map` and `gather` on a GPU: a thread for each strip."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from nputwin.jit.function import Function, Strip
from nputwin.jit.target import Target
from nputwin.kernels.cuda.threads import Grid, Thread, lanes_for
from nputwin.kernels.family import Launch, Tiling, Word
from nputwin.kernels.formula import Formula, describe
from nputwin.kernels.group import Group
from nputwin.kernels.loops import unravel
from nputwin.kernels.point import Point

_THREADS = 256


def tile(group: Group) -> Launch:
    group, tiling = group.coalesced(), Tiling()
    formula, extents = describe(group, tiling, len(group.extents) - 1), tiling.words_for(group.extents)
    return Launch(Elements(formula, extents, len(tiling.words)), tiling, 1, 0)


@dataclass(frozen=True)
class Elements:
    formula: Formula
    extents: tuple[Word, ...]
    words: int
    lanes: int = 1

    def configure(self, words: Sequence[int]) -> Grid:
        extents = [words[extent.position] for extent in self.extents]
        lanes = lanes_for(self.formula, len(extents) - 1, extents[-1], words)
        return Grid(replace(self, lanes=lanes), -(-math.prod(extents) // (lanes * _THREADS)), (_THREADS, 1))

    def emit(self, target: Target) -> Function:
        k = Thread(target, self.words, _THREADS)
        extents = list(map(k.read, self.extents))
        first = (k.register("ctaid.x") * _THREADS + k.register("tid.x")) * self.lanes
        with k.when(first < math.prod(extents)):
            *leading, start = unravel(first, extents)
            point = Point(k, self.formula).at(dict(enumerate(leading))).along(len(leading), Strip(start, self.lanes))
            for number, place in self.formula.stores:
                point.store(number, place)
        k.finish()
        return k
