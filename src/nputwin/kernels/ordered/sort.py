"""`sort`: the stable order of each line, by merging runs of indices. NaN is the greatest."""

from dataclasses import dataclass

from nputwin.formats import dtypes
from nputwin.jit.function import Function
from nputwin.jit.target import Target
from nputwin.jit.vector import Vector, at_most, select
from nputwin.kernels.family import Kernel, Launch, Machine, Tiling, Word
from nputwin.kernels.group import Group
from nputwin.kernels.ordered.lines import Lines, each_line, split_into_lines

NAME = "sort"


def supports(group: Group) -> str | None:
    return None if group.anchor is not None and group.anchor.node.op == "argsort" else "it takes only a sort"


def tile(group: Group, machine: Machine) -> list[Launch]:
    assert group.anchor is not None
    tiling, node = Tiling(), group.anchor.node
    lines, tasks, cycles = split_into_lines(group, len(group.extents) - 1, tiling, 100)
    routine = Sort(lines, tiling.word(group.extents[-1]), node.attributes["descending"])
    return [Launch(routine, tiling, tasks, cycles, 16 * node.inputs[0].shape[-1])]


def _is_less(a: Vector, b: Vector) -> Vector:
    return (a < b) | (a.equals(a) & b.differs(b))


@dataclass(frozen=True)
class Sort:
    lines: Lines
    count: Word
    descending: bool

    def emit(self, target: Target) -> Function:
        k = Kernel(target)
        with each_line(k, self.lines) as (source, result, length):
            # Scratch has two halves, and each round merges from one into the other.
            order, run, filled = k.scratch(dtypes.int64), k.variable(1), k.variable(0)
            with k.loop(0, length) as position:
                (order + position).store(position)
            with k.forever() as rounds:
                rounds.leave_if(run.value >= length)
                old, new = order + filled.value, order + (length - filled.value)
                with k.loop(0, length, run.value * 2) as start:
                    middle, stop = at_most(start + run.value, length), at_most(start + run.value * 2, length)
                    left, right = k.variable(start), k.variable(middle)
                    with k.loop(start, stop) as position:
                        first, second = ((old + at_most(side.value, stop - 1)).load() for side in (left, right))
                        a, b = source[first].load(), source[second].load()
                        overtakes = _is_less(a, b) if self.descending else _is_less(b, a)
                        from_right = (left.value >= middle) | ((right.value < stop) & overtakes)
                        (new + position).store(select(from_right, second, first))
                        step = from_right.to(dtypes.int64)
                        left.value, right.value = left.value + 1 - step, right.value + step
                run.value, filled.value = run.value * 2, length - filled.value
            with k.loop(0, k.read(self.count)) as position:
                result[position].store((order + filled.value + position).load())
        k.finish()
        return k
