"""`top_k`: the first few places of a float32 line's order, found one after another in vector passes over its keys."""

from dataclasses import dataclass

from nputwin.formats import dtypes
from nputwin.jit.function import Function
from nputwin.jit.target import Target
from nputwin.jit.vector import Vector, at_least, at_most, lane_numbers, select
from nputwin.kernels.family import Kernel, Launch, Machine, Tiling, Word
from nputwin.kernels.group import Group
from nputwin.kernels.loops import LANES
from nputwin.kernels.ordered.lines import Lines, each_line, split_into_lines

NAME = "top_k"

_MOST = 64
"""Places. For many more, a merge sort is faster."""
_TAKEN, _NAN = dtypes.int32.limits


def supports(group: Group) -> str | None:
    if group.anchor is None or group.anchor.node.op != "argsort":
        return "it takes only a sort"
    count, (x,) = group.extents[-1], group.anchor.node.inputs
    if x.dtype is not dtypes.float32 or group.anchor.operands[0].strides[-1] != 1:
        return "it takes only dense lines of float32"
    return None if isinstance(count, int) and count <= _MOST else f"it finds at most {_MOST} places"


def tile(group: Group, machine: Machine) -> list[Launch]:
    assert group.anchor is not None
    tiling, count, node = Tiling(), int(group.extents[-1]), group.anchor.node
    lines, tasks, cycles = split_into_lines(group, len(group.extents) - 1, tiling, 1 + count // 2)
    routine = TopK(lines, tiling.word(count), node.attributes["descending"])
    return [Launch(routine, tiling, tasks, cycles, 4 * (node.inputs[0].shape[-1] + LANES))]


@dataclass(frozen=True)
class TopK:
    lines: Lines
    count: Word
    descending: bool

    def _keys(self, x: Vector) -> Vector:
        """Integers whose greatest comes first. They make the two zeros equal, and leave `_TAKEN` free."""
        size = abs(x).bitcast(dtypes.int32)
        keys = select(x.differs(x), _NAN, select(x < 0, -size, size))
        return keys if self.descending else -keys

    def emit(self, target: Target) -> Function:
        k = Kernel(target)
        keys, lanes = k.scratch(dtypes.int32), lane_numbers(k.builder, LANES, dtypes.int32)
        with each_line(k, self.lines) as (source, result, length):
            for strip in k.strips(0, length, LANES):
                made = self._keys((source.start + strip.start).load_strip(strip))
                (keys + strip.start).store(made if strip.existing is None else select(strip.mask(), made, _TAKEN))
            with k.loop(0, k.read(self.count)) as rank:
                # Each lane finds its greatest key, and the first strip that has it.
                best, first, starts = k.variable(lanes.filled(_TAKEN)), k.variable(lanes), k.variable(lanes)
                with k.loop(0, length, LANES) as start:
                    candidates = (keys + start).load(LANES)
                    first.value = at_least(first.value, select(candidates > best.value, starts.value, 0))
                    best.value, starts.value = at_least(best.value, candidates), starts.value + LANES
                place = select(best.value.equals(best.value.fold(at_least)), first.value, _NAN).fold(at_most)
                result[rank].store(place.to(dtypes.int64))
                holder = keys + (place & -LANES).to(dtypes.int64)  # stored whole, so that the next load need not wait
                holder.store(select(lanes.equals(place & (LANES - 1)), _TAKEN, holder.load(LANES)))
        k.finish()
        return k
