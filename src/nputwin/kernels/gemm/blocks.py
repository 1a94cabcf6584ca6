"""A task multiplies one block into scratch, and then runs the fused epilogue over it while it is in cache."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nputwin.graph import dims
from nputwin.graph.core import Value
from nputwin.graph.dims import Dim, Shape, is_literal
from nputwin.graph.types import TensorType
from nputwin.jit.function import Function
from nputwin.jit.memory import Pointer
from nputwin.jit.target import Target
from nputwin.jit.vector import Vector, at_most
from nputwin.kernels.family import Address, Callee, Kernel, Launch, Machine, Tiling, Word
from nputwin.kernels.formula import Formula, describe
from nputwin.kernels.gemm.micro import DEPTH_BLOCK, Multiply, register_block
from nputwin.kernels.gemm.packing import pack_weights
from nputwin.kernels.group import Access, Group, merge_axes, pick_axes
from nputwin.kernels.loops import LANES, unravel
from nputwin.kernels.point import Point

NAME = "gemm"

_MOST_ROWS = 144
_MOST_COLUMNS = 256
_TASKS_PER_THREAD = 6


def supports(group: Group) -> str | None:
    if group.anchor is None or group.anchor.node.op != "matmul":
        return "it takes only a matrix product"
    return None


class Operands(NamedTuple):
    """A product over the axes (batch..., row, column). a's last stride and `b_step` move along the sum."""

    group: Group
    a: Access
    b: Access
    b_step: Dim
    depth: Dim


def arrange(group: Group) -> Operands:
    """Merge axes, so that a batch of products with the same b becomes one taller product."""
    assert group.anchor is not None
    (a, b), depth, last = group.anchor.operands, group.anchor.node.inputs[0].shape[-1], len(group.extents) - 1
    b, b_step = b._replace(strides=(*b.strides[:-2], 0, b.strides[-1])), b.strides[-2]
    axes, extents = merge_axes(group.extents, [a, b, *group.accesses()], range(last))
    if not axes or not is_literal(pick_axes(b, axes).strides[-1], 0):
        axes, extents = [*axes, None], [*extents, 1]
    axes, extents = [*axes, last], [*extents, group.extents[last]]
    return Operands(group.with_axes(axes, extents, 0), pick_axes(a, axes), pick_axes(b, axes), b_step, depth)


def tile(group: Group, machine: Machine) -> list[Launch]:
    group, a, b, b_step, depth = arrange(group)
    assert a.buffer is not None and b.buffer is not None
    (*batch, rows, columns), dtype, tiling = group.extents, a.buffer.dtype, Tiling()
    block = register_block(machine.target, dtype)
    packed = _packed(b, b_step, (depth, columns), block.width, machine)
    layout = "rows" if is_literal(b.strides[-1], 1) else "columns" if is_literal(b_step, 1) else "strided"
    multiply = Multiply(dtype, b.buffer.dtype, is_literal(a.strides[-1], 1), "packed" if packed else layout)  # type: ignore[arg-type]
    if packed is not None:
        b = Access(packed, 0, (*b.strides[:-1], depth))

    row_blocks = dims.ceil_div(rows, _MOST_ROWS)
    height = dims.round_up(dims.ceil_div(rows, dims.maximum(row_blocks, 1)), block.rows)
    row_blocks, multiple = dims.ceil_div(rows, dims.maximum(height, 1)), max(block.width, LANES)
    wanted = machine.threads * _TASKS_PER_THREAD if machine.threads > 1 else 1
    share = dims.minimum(dims.minimum(dims.product(batch) * row_blocks * columns // wanted, columns), _MOST_COLUMNS)
    width = dims.round_up(dims.maximum(share, 1), multiple)
    counts = (*batch, row_blocks, dims.ceil_div(columns, width))

    formula = describe(group, tiling, len(group.extents) - 1)
    operands = tuple(_Matrix(tiling.address(x.buffer, x.offset), tiling.words_for(x.strides)) for x in (a, b))
    sizes = tiling.words_for([b_step, rows, columns, depth, height, width])
    routine = Gemm(formula, tiling.word(Callee(multiply)), operands, tiling.words_for(counts), sizes)
    scratch = (height * (width + LANES) + DEPTH_BLOCK * block.width) * dtype.itemsize
    return [Launch(routine, tiling, dims.product(counts), height * width * (depth + formula.cost) // 16, scratch)]


def _packed(b: Access, step: Dim, shape: Shape, width: int, machine: Machine) -> Value | None:
    """b in panels, if it is one constant matrix."""
    data = None if b.buffer is None else b.buffer.data
    numbers = [dim for dim in (b.offset, step, b.strides[-1], *shape) if isinstance(dim, int)]
    if data is None or len(numbers) < 5 or not all(is_literal(stride, 0) for stride in b.strides[:-1]):
        return None
    offset, *strides, depth, columns = numbers
    if 0 in strides and min(depth, columns) > 1:  # a broadcast, which packing would write out
        return None
    key = (b.buffer, *numbers, width)
    if key not in machine.packed:
        first = np.ascontiguousarray(data).reshape(-1)[offset:]
        matrix = np.lib.stride_tricks.as_strided(
            first.view(f"u{data.itemsize}"), (depth, columns), [s * data.itemsize for s in strides]
        )
        panels = pack_weights(matrix, width).view(data.dtype)
        machine.packed[key] = Value(TensorType.of(panels), data=panels)
    return machine.packed[key]


class _Matrix(NamedTuple):
    address: Address
    strides: tuple[Word, ...]

    def at(self, k: Kernel, position: list[Vector]) -> Pointer:
        pointer = k.pointer(self.address)
        for place, stride in zip(position, self.strides, strict=False):
            pointer = pointer + place * k.read(stride)
        return pointer


@dataclass(frozen=True)
class Gemm:
    formula: Formula
    multiply: Word
    operands: tuple[_Matrix, ...]
    counts: tuple[Word, ...]
    """Of batches along each axis, of blocks of rows, and of blocks of columns."""
    sizes: tuple[Word, ...]

    def emit(self, target: Target) -> Function:
        k, (a, b) = Kernel(target), self.operands
        b_step, rows, columns, depth, height, width = map(k.read, self.sizes)
        *batch, row_block, column_block = unravel(k.task, list(map(k.read, self.counts)))
        top, left = row_block * height, column_block * width
        bottom, right = at_most(top + height, rows), at_most(left + width, columns)
        c, c_stride = k.scratch(a.address.dtype), width + LANES  # the extra keeps rows out of each other's cache sets
        k.call(
            k.read(self.multiply),
            *(c.address, c_stride),
            *(a.at(k, [*batch, top]).address, k.read(a.strides[-2]), k.read(a.strides[-1])),
            *(b.at(k, [*batch, top, left]).address, b_step, k.read(b.strides[-1])),
            *(bottom - top, right - left, depth, (c + height * c_stride).address),
        )
        result = next(number for number, step in enumerate(self.formula.instructions) if step.op == "anchor")
        matrix = Point(k, self.formula).at(dict(enumerate(batch)))
        with k.loop(top, bottom) as row:
            line, sums = matrix.at({len(batch): row}), c + ((row - top) * c_stride - left)
            line.hoist(number for number, _ in self.formula.stores)
            for strip in k.strips(left, right, LANES):
                point = line.along(len(batch) + 1, strip)
                point.values[result] = (sums + strip.start).load(LANES)
                for number, place in self.formula.stores:
                    point.store(number, place)
        k.finish()
        return k
