"""`dot`: the inner product of two long vectors, shared between threads in blocks of a fixed size."""

from dataclasses import dataclass
from operator import add

from nputwin.formats import dtypes
from nputwin.graph.core import Value
from nputwin.graph.dims import ceil_div, minimum
from nputwin.graph.types import TensorType
from nputwin.jit.function import Function, Strip, Variable
from nputwin.jit.target import Target
from nputwin.jit.vector import at_most, fma, join
from nputwin.kernels.family import Address, Kernel, Launch, Machine, Tiling, Word
from nputwin.kernels.group import Group
from nputwin.kernels.loops import LANES

NAME = "dot"

BLOCK = 65_536
"""Elements; not derived from the thread count, so the order of addition never varies."""
_CHAINS = 2
"""Sums over separate parts of a block. They hide the latency of a multiply-add, and keep more reads in flight."""
_BLOCKS_PER_TASK = 4


def supports(group: Group) -> str | None:
    if group.anchor is None or group.anchor.node.op != "dot":
        return "it takes only an inner product"
    inputs, outputs = group.anchor.node.inputs, len(group.stores)
    if len(inputs) != 2 or outputs != 1 or len(group.terms) != 1:
        return f"it takes two inputs and one output with no work after it, not {len(inputs)} and {outputs}"
    if any(value.dtype is not dtypes.float32 for value in inputs):
        return f"both inputs must be float32, not {inputs[0].dtype} and {inputs[1].dtype}"
    return None


def tile(group: Group, machine: Machine) -> list[Launch]:
    assert group.anchor is not None
    (length,), (_, result) = group.anchor.node.inputs[0].shape, group.stores[0]
    blocks = ceil_div(length, BLOCK)
    partials, first, second = Value(TensorType(dtypes.float32, (blocks,))), Tiling(), Tiling()
    vectors = tuple(
        (first.address(x.buffer, x.offset), first.stride(x.strides[0], (1,))) for x in group.anchor.operands
    )
    sums = BlockSums(vectors, first.word(length), first.address(partials, 0))
    total = Total(second.address(partials, 0), second.word(blocks), second.address(result.buffer, result.offset))
    task_cycles = minimum(length, BLOCK * _BLOCKS_PER_TASK) // 4
    return [Launch(sums, first, ceil_div(blocks, _BLOCKS_PER_TASK), task_cycles), Launch(total, second, 1, blocks)]


@dataclass(frozen=True)
class BlockSums:
    """Store each block's inner product in `partials`. Nothing past `length` is read."""

    vectors: tuple[tuple[Address, Word | int], ...]
    length: Word
    partials: Address

    def emit(self, target: Target) -> Function:
        k = Kernel(target)
        vectors = [(k.pointer(address), k.number(stride)) for address, stride in self.vectors]
        length, partials, first = k.read(self.length), k.pointer(self.partials), k.task * (BLOCK * _BLOCKS_PER_TASK)

        def add_products(total: Variable, strip: Strip) -> None:
            a, b = ((x + strip.start * stride).load_strip(strip, stride) for x, stride in vectors)
            total.value = fma(a, b, total.value)

        with k.loop(first, at_most(first + BLOCK * _BLOCKS_PER_TASK, length), BLOCK) as start:
            stop = at_most(start + BLOCK, length)
            share = (stop - start) // (_CHAINS * LANES) * LANES
            sums = [k.variable(k.constant(0, dtypes.float32, LANES)) for _ in range(_CHAINS)]
            with k.loop(start, start + share, LANES) as position:
                for chain, total in enumerate(sums):
                    add_products(total, Strip(position + chain * share, LANES))
            for strip in k.strips(start + _CHAINS * share, stop, LANES):
                add_products(sums[0], strip)
            (partials + start // BLOCK).store(join([total.value for total in sums]).fold(add))
        k.finish()
        return k


@dataclass(frozen=True)
class Total:
    """Add the blocks' sums in order, in float64."""

    partials: Address
    blocks: Word
    result: Address

    def emit(self, target: Target) -> Function:
        k = Kernel(target)
        partials, total = k.pointer(self.partials), k.variable(k.constant(0, dtypes.float64))
        with k.loop(0, k.read(self.blocks)) as block:
            total.value = total.value + (partials + block).load().to(dtypes.float64)
        k.pointer(self.result).store(total.value.to(dtypes.float32))
        k.finish()
        return k
