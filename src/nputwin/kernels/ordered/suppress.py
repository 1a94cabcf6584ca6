"""`suppress`: a task takes one class's boxes from a heap, and holds each against all that it has kept, as vectors."""

from dataclasses import dataclass

from nputwin.formats import dtypes
from nputwin.jit.function import Function
from nputwin.jit.maths import maximum, minimum
from nputwin.jit.target import Target
from nputwin.jit.vector import lane_numbers
from nputwin.kernels.family import Kernel, Launch, Machine, Strided, Tiling, Word
from nputwin.kernels.group import Group
from nputwin.kernels.loops import LANES, unravel
from nputwin.kernels.ordered import heap
from nputwin.kernels.ordered.top_k import keys_of

NAME = "suppress"


def supports(group: Group) -> str | None:
    return None if group.anchor is not None and group.anchor.node.op == "suppress" else "it takes only suppression"


def tile(group: Group, machine: Machine) -> list[Launch]:
    assert group.anchor is not None
    tiling, (images, classes, most), boxes = Tiling(), group.extents, group.anchor.node.inputs[1].shape[2]
    tensors = tuple(map(tiling.strided, (*group.anchor.operands[:4], group.stores[0][1])))
    routine = Suppress(tensors, tiling.words_for([images, classes, boxes, most]))
    return [Launch(routine, tiling, images * classes, 10 * boxes + 200 * most, 8 * boxes + 20 * (most + LANES) + 8)]


@dataclass(frozen=True)
class Suppress:
    tensors: tuple[Strided, ...]
    extents: tuple[Word, ...]

    def emit(self, target: Target) -> Function:
        k, (corners, scores, eligible, overlap, result) = Kernel(target), self.tensors
        images, classes, boxes, most = map(k.read, self.extents)
        line, waiting, left, count = (
            unravel(k.task, [images, classes]),
            k.scratch(dtypes.int64),
            k.variable(0),
            k.variable(0),
        )
        kept = [k.scratch(dtypes.float32, 8 * boxes + 8) + (most + LANES) * column for column in range(5)]
        with k.loop(0, boxes) as box:
            (waiting + left.value).store(heap.entry_of(keys_of(scores.at(k, [*line, box]).load()), box))
            left.value = left.value + eligible.at(k, [*line, box]).load().to(dtypes.int64)
        heap.make_heap(k, waiting, left.value)
        with k.forever() as choosing:
            choosing.leave_if(left.value.equals(0) | (count.value >= most))
            box, left.value = heap.place_of(heap.pop(k, waiting, left.value)), left.value - 1
            a, b, c, d = (corners.at(k, [line[0], box, k.constant(n)]).load() for n in range(4))
            own = [minimum(a, c), minimum(b, d), maximum(a, c), maximum(b, d)]
            own.append((own[2] - own[0]) * (own[3] - own[1]))
            with k.loop(0, count.value, LANES) as start:
                ours, theirs = [x.splat(LANES) for x in own], [(column + start).load(LANES) for column in kept]
                sides = [minimum(ours[n + 2], theirs[n + 2]) - maximum(ours[n], theirs[n]) for n in (0, 1)]
                shared = maximum(sides[0], sides[0].filled(0)) * maximum(sides[1], sides[1].filled(0))
                exists = lane_numbers(k.builder, LANES, dtypes.int32) < (count.value - start).to(dtypes.int32)
                is_near = shared / (ours[4] + theirs[4] - shared) > overlap.at(k, []).load()
                with k.when((is_near & exists).lane_bits().differs(0)):
                    k.builder.jump(choosing.head)
            for column, number in zip(kept, own, strict=True):
                (column + count.value).store(number)
            result.at(k, [*line, count.value]).store(box)
            count.value = count.value + 1
        with k.loop(count.value, most) as place:
            result.at(k, [*line, place]).store(k.constant(-1))
        k.finish()
        return k
