"""`top_k`: the first few places of a float32 line's order, by a vector pass for each or else by a heap."""

from dataclasses import dataclass

from nputwin.formats import dtypes
from nputwin.graph.bindings import estimate
from nputwin.jit.function import Function
from nputwin.jit.target import Target
from nputwin.jit.vector import Vector, at_least, at_most, call, lane_numbers, select
from nputwin.kernels.family import Kernel, Launch, Machine, Tiling, Word
from nputwin.kernels.group import Group
from nputwin.kernels.loops import LANES
from nputwin.kernels.ordered import heap
from nputwin.kernels.ordered.lines import Lines, each_line, split_into_lines

NAME = "top_k"

_MOST_PASSES = 8
_SHORT = 1024
"""A line so short takes eight times as many passes before a heap is faster."""
_TAKEN, _NAN = dtypes.int32.limits


def supports(group: Group) -> str | None:
    if group.anchor is None or group.anchor.node.op != "argsort":
        return "it takes only a sort"
    (x,) = group.anchor.node.inputs
    if x.dtype is not dtypes.float32 or group.anchor.operands[0].strides[-1] != 1:
        return "it takes only dense lines of float32"
    return None


def tile(group: Group, machine: Machine) -> list[Launch]:
    assert group.anchor is not None
    tiling, count, node = Tiling(), group.extents[-1], group.anchor.node
    length = node.inputs[0].shape[-1]
    by_passes = isinstance(count, int) and count <= _MOST_PASSES * (8 if estimate(length) <= _SHORT else 1)
    lines, tasks, cycles = split_into_lines(group, len(group.extents) - 1, tiling, 1 + min(estimate(count), 16) // 2)
    routine = (TopK if by_passes else TopKByHeap)(lines, tiling.word(count), node.attributes["descending"])
    return [Launch(routine, tiling, tasks, cycles, 4 * (length + LANES) if by_passes else 8 * (count + 1))]


def keys_of(x: Vector, descending: bool = True) -> Vector:
    """Integers whose greatest comes first. They make the two zeros equal, and leave `_TAKEN` free."""
    size = abs(x).bitcast(dtypes.int32)
    keys = select(x.differs(x), _NAN, select(x < 0, -size, size))
    return keys if descending else -keys


@dataclass(frozen=True)
class TopK:
    lines: Lines
    count: Word
    descending: bool

    def emit(self, target: Target) -> Function:
        k = Kernel(target)
        keys, lanes = k.scratch(dtypes.int32), lane_numbers(k.builder, LANES, dtypes.int32)
        with each_line(k, self.lines) as (source, result, length):
            for strip in k.strips(0, length, LANES):
                made = keys_of((source.start + strip.start).load_strip(strip), self.descending)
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


@dataclass(frozen=True)
class TopKByHeap(TopK):
    """The heap holds the best so far, inverted, so that the worst of them is first. Few strips beat that one."""

    def emit(self, target: Target) -> Function:
        k = Kernel(target)
        best, count = k.scratch(dtypes.int64), k.read(self.count)
        with k.when(count > 0), each_line(k, self.lines) as (source, result, length):

            def inverted(place: Vector) -> Vector:
                return ~heap.entry_of(keys_of((source.start + place).load(), self.descending), place)

            with k.loop(0, count) as place:
                (best + place).store(inverted(place))
            heap.make_heap(k, best, count)
            for strip in k.strips(count, length, LANES):
                keys = keys_of((source.start + strip.start).load_strip(strip), self.descending)
                beats = keys > (~best.load() >> 32).to(dtypes.int32)
                lanes = k.variable((beats if strip.existing is None else beats & strip.mask()).lane_bits())
                with k.forever() as candidates:
                    candidates.leave_if(lanes.value.equals(0))
                    entry = inverted(strip.start + call("ctpop", ~lanes.value & (lanes.value - 1)))
                    lanes.value = lanes.value & (lanes.value - 1)
                    with k.when(entry < best.load()):
                        heap.sink(k, best, count, 0, entry)
            with k.loop(0, count) as done:
                result[count - 1 - done].store(heap.place_of(~heap.pop(k, best, count - done)))
        k.finish()
        return k
