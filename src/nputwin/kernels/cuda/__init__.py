"""`map`, `gather` and `row` for NVIDIA GPUs: the CPU's formulas, in loop nests made of threads."""

from collections.abc import Callable
from dataclasses import dataclass

from nputwin.kernels import gather, map, row
from nputwin.kernels.cuda import elements, rows
from nputwin.kernels.family import Family, Launch, Machine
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


FAMILIES: tuple[Family, ...] = (
    _OnGpu(map.NAME, map.supports, elements.tile),
    _OnGpu(gather.NAME, gather.supports, elements.tile),
    _OnGpu(row.NAME, row.supports, rows.tile),
)
