"""`scatter`: a copy of the input, and then the updates one after another, so that the last of equals wins.

The copy is skipped when a run gives one array as both the input and the result.
"""

from dataclasses import dataclass
from functools import partial

from nputwin.formats import dtypes
from nputwin.graph import dims
from nputwin.jit.function import Function
from nputwin.jit.target import Target
from nputwin.jit.vector import select
from nputwin.kernels import map as map_family
from nputwin.kernels.arithmetic import OPERATIONS
from nputwin.kernels.family import Fault, Kernel, Launch, Machine, Strided, Tiling, Word
from nputwin.kernels.formula import bad_index
from nputwin.kernels.group import Access, Group, Term
from nputwin.kernels.loops import LANES, each_position

NAME = "scatter"


def supports(group: Group) -> str | None:
    return None if group.anchor is not None and group.anchor.node.op == "scatter" else "it takes only a scatter"


def tile(group: Group, machine: Machine) -> list[Launch]:
    assert group.anchor is not None
    (node, (x, updates, *indices)), (_, result), tiling = group.anchor, group.stores[0], Tiling()
    copying = Group(group.extents, 0, (Term("load", node.output.dtype, access=x),), ((0, result),), None, group.nodes)
    shape, bounds = node.inputs[1].shape, group.extents[: len(indices)]
    faults = tuple(tiling.word(Fault(partial(bad_index, node, Access(None, bound, ())))) for bound in bounds)
    rows = shape[:-1] if len(indices) < len(group.extents) else shape
    routine = Updates(
        tiling.strided(result),
        tiling.strided(updates),
        tuple(map(tiling.strided, indices)),
        tiling.words_for(shape),
        tiling.words_for(bounds),
        faults,
        tiling.word(dims.product(rows)),
        node.attributes["combine"],
        node.attributes["wrap"],
    )
    return [map_family.tile_copy(copying, machine), Launch(routine, tiling, 1, 10 * dims.product(shape))]


@dataclass(frozen=True)
class Updates:
    """The updates have the indices' shape, and then the result's remaining axes. The last of those is vectorised."""

    result: Strided
    updates: Strided
    indices: tuple[Strided, ...]
    extents: tuple[Word, ...]
    bounds: tuple[Word, ...]
    faults: tuple[Word, ...]
    rows: Word
    combine: str | None
    wrap: bool

    def emit(self, target: Target) -> Function:
        k, rank = Kernel(target), len(self.indices[0].strides)
        extents, has_rows = list(map(k.read, self.extents)), len(self.extents) > rank
        with each_position(k, k.constant(0), k.read(self.rows), extents[:-1] if has_rows else extents) as (_, position):
            place = []
            for indices, bound, fault in zip(self.indices, map(k.read, self.bounds), self.faults, strict=True):
                index = indices.at(k, position[:rank]).load()
                place.append(select(index < 0, index + bound, index) if self.wrap else index)
                with k.when(place[-1].to(dtypes.uint64) >= bound.to(dtypes.uint64), likely=False):
                    k.fail(fault, index)
            old, new = self.result.at(k, [*place, *position[rank:]]), self.updates.at(k, position)
            stride = k.read(self.updates.strides[-1]) if has_rows else 1
            for strip in k.strips(0, extents[-1] if has_rows else 1, LANES if has_rows else 1):
                value = (new + strip.start * stride).load_strip(strip, stride)
                if self.combine is not None:
                    value = OPERATIONS[self.combine][0]((old + strip.start).load_strip(strip), value)
                (old + strip.start).store_strip(strip, value)
        k.finish()
        return k
