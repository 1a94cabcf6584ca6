"""`map`, `gather` and `row` for NVIDIA GPUs: the CPU's formulas, in loop nests made of threads."""

from collections.abc import Callable
from dataclasses import dataclass

from nputwin.kernels import gather, map, row
from nputwin.kernels.cuda import elements, rows
from nputwin.kernels.family import Kernels, Launch, Machine
from nputwin.kernels.group import Group


@dataclass
class _OnGpu:
    """A CPU family's groups, tiled for a grid of threads."""

    NAME: str
    _supports: Callable[[Group], str | None]
    _tile: Callable[[Group], Launch]

    def supports(self, group: Group) -> str | None:
        return self._supports(group)

    def tile(self, group: Group, machine: Machine) -> list[Launch]:
        return [self._tile(group)]


_TILES = ((map, elements.tile), (gather, elements.tile), (row, rows.tile))
KERNELS = Kernels(tuple(_OnGpu(family.NAME, family.supports, tile) for family, tile in _TILES), anchors={})
