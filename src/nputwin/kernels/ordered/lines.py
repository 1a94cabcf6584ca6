"""The loop nest of a kernel that takes one whole line of its input at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from nputwin.graph import dims
from nputwin.graph.dims import Dim
from nputwin.jit.memory import Pointer
from nputwin.jit.vector import Vector, at_most
from nputwin.kernels.family import Kernel, Strided, Tiling, Word
from nputwin.kernels.group import Group, pick_axes
from nputwin.kernels.loops import each_position

_TASK_CYCLES = 50_000


@dataclass
class Line:
    start: Pointer
    stride: Vector

    def __getitem__(self, position: Vector) -> Pointer:
        return self.start + position * self.stride


class Lines(NamedTuple):
    """The anchor's input and its result, with the lines' axis last. The extents are the input's."""

    source: Strided
    result: Strided
    extents: tuple[Word, ...]
    lines: Word
    lines_per_task: Word


def split_into_lines(group: Group, axis: int, tiling: Tiling, element_cycles: int) -> tuple[Lines, Dim, Dim]:
    """The lines, the number of tasks, and the cycles for each."""
    assert group.anchor is not None
    axes = [*(each for each in range(len(group.extents)) if each != axis), axis]
    extents = [group.anchor.node.inputs[0].shape[each] for each in axes]
    source, result = (tiling.strided(pick_axes(x, axes)) for x in (group.anchor.operands[0], group.stores[0][1]))
    count, cycles = dims.product(extents[:-1]), dims.maximum(extents[-1], 1) * element_cycles
    per_task = dims.maximum(_TASK_CYCLES // cycles, 1)
    lines = Lines(source, result, tiling.words_for(extents), tiling.word(count), tiling.word(per_task))
    return lines, dims.ceil_div(count, per_task), cycles * dims.minimum(per_task, count)


@contextmanager
def each_line(k: Kernel, lines: Lines) -> Iterator[tuple[Line, Line, Vector]]:
    """Gives the line of the input, that of the result, and their length."""
    (*leading, length), per_task = map(k.read, lines.extents), k.read(lines.lines_per_task)
    first = k.task * per_task
    with each_position(k, first, at_most(first + per_task, k.read(lines.lines)), leading) as (_, position):
        source, result = (Line(x.at(k, position), k.read(x.strides[-1])) for x in (lines.source, lines.result))
        yield source, result, length
