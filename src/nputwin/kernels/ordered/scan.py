"""`scan`: running results along an axis, taken in order."""

from dataclasses import dataclass

from nputwin.jit.function import Function
from nputwin.jit.target import Target
from nputwin.kernels.arithmetic import OPERATIONS
from nputwin.kernels.family import Kernel, Launch, Machine, Tiling
from nputwin.kernels.group import Group
from nputwin.kernels.ordered.lines import Lines, each_line, split_into_lines

NAME = "scan"


def supports(group: Group) -> str | None:
    return None if group.anchor is not None and group.anchor.node.op == "scan" else "it takes only a running result"


def tile(group: Group, machine: Machine) -> list[Launch]:
    assert group.anchor is not None
    attributes, tiling = group.anchor.node.attributes, Tiling()
    lines, tasks, cycles = split_into_lines(group, attributes["axis"], tiling, 4)
    return [Launch(Scan(lines, attributes["combine"]), tiling, tasks, cycles)]


@dataclass(frozen=True)
class Scan:
    lines: Lines
    combine: str

    def emit(self, target: Target) -> Function:
        k = Kernel(target)
        with each_line(k, self.lines) as (source, result, length), k.when(length > 0):
            total = k.variable(source.start.load())
            result.start.store(total.value)
            with k.loop(1, length) as position:
                total.value = OPERATIONS[self.combine][0](total.value, source[position].load())
                result[position].store(total.value)
        k.finish()
        return k
