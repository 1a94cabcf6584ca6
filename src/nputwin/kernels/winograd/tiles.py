"""A task transforms a block of tiles, multiplies each plane on `gemm`'s micro-kernel, and transforms back.

Integer results are exact. Float results are rounded otherwise than the plain sum, and an infinity or a NaN spreads over
its tile, so a strict run does not take them here.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from nputwin.formats import dtypes
from nputwin.formats.dtypes import DType
from nputwin.graph import dims
from nputwin.graph.core import Node
from nputwin.jit.function import Function
from nputwin.jit.memory import Pointer
from nputwin.jit.target import Target
from nputwin.jit.vector import at_most
from nputwin.kernels.family import Address, Callee, Kernel, Launch, Machine, Strided, Tiling, Word
from nputwin.kernels.formula import Formula, describe
from nputwin.kernels.gemm.micro import Arguments, Multiply, register_block
from nputwin.kernels.gemm.routine import emit_epilogue
from nputwin.kernels.group import Group
from nputwin.kernels.loops import LANES, each_position, unravel
from nputwin.kernels.point import Point
from nputwin.kernels.winograd.transforms import INTEGER_SCALE, Backward, Forward
from nputwin.kernels.winograd.weights import transformed_weights
from nputwin.passes.bounds import largest_magnitude
from nputwin.passes.folding import as_constant

NAME = "winograd"
_WIDTHS = (64, 48, 32)
"""Output channels in a task."""
_MOST_TILES = {2: 60, 4: 30}
_SMALL_IMAGE = 100
"""Positions below which there are too few large tiles to pay for reading their larger weights."""
_SKEW = 32
"""Elements between planes, which keep them out of each other's cache sets."""


def takes(node: Node, strict: bool) -> bool:
    """3×3 windows with a stride of 1, and constant weights for enough channels to fill vectors."""
    if node.op != "convolution" or node.inputs[1].shape[:-2] != (3, 3):
        return False
    (x, weights), attributes = node.inputs, node.attributes
    channels, outputs = map(int, weights.shape[2:])
    if {*attributes["strides"], *attributes["dilations"], attributes["groups"]} != {1}:
        return False
    if channels % LANES or min(channels, outputs) < 2 * LANES or (found := as_constant(weights)) is None:
        return False
    if found.stored < found.elements.size:  # a broadcast, which packing would write out
        return False
    if x.dtype.is_float:
        return x.dtype is weights.dtype is dtypes.float32 and not strict
    input_bound, weight_bound = largest_magnitude(x), max(int(found.elements.max()), -int(found.elements.min()))
    fits = max(4 * input_bound, 9 * weight_bound) < 2**15  # what the transforms add up
    return fits and INTEGER_SCALE**2 * input_bound * weight_bound * 9 * channels < 2**31


def supports(group: Group) -> str | None:
    return None if group.anchor and takes(group.anchor.node, False) else "it takes only 3×3 convolutions of stride 1"


def tile(group: Group, machine: Machine) -> list[Launch]:
    assert group.anchor is not None
    (x, weights), dtype = group.anchor.node.inputs, group.anchor.node.output.dtype
    (batch, height, width, outputs), channels = group.extents, weights.shape[2]
    area = height * width
    side = 4 if dtype.is_float and not (isinstance(area, int) and area < _SMALL_IMAGE) else 2
    grid = (batch, dims.ceil_div(height, side), dims.ceil_div(width, side))
    blocks = dims.ceil_div(dims.product(grid), _MOST_TILES[side])
    tiles, planes = dims.ceil_div(dims.product(grid), dims.maximum(blocks, 1)), (side + 2) ** 2
    tiling, span = Tiling(), min(_WIDTHS, key=lambda span: -(-int(outputs) // span) * (span + 8))
    block = register_block(machine.target, dtype, span)
    formula = describe(group, tiling, len(group.extents) - 1)
    multiply = Multiply(dtype, x.dtype, dtype, True, "packed" if dtype.is_float else "int16x2", block)
    callees = _Callees(Callee(Forward(side, x.dtype)), Callee(multiply), Callee(Backward(side, dtype, span)))
    routine = Tiles(
        formula,
        side,
        span,
        dtype,
        callees=tiling.named(callees),
        x=tiling.strided(group.anchor.operands[0]),
        weights=tiling.address(transformed_weights(weights, side, span, block.width, machine), 0),
        grid=tiling.words_for(grid),
        sizes=tiling.named(_Sizes(height, width, channels, outputs, tiles)),
    )
    sums = planes * (tiles * span + _SKEW) + side * side * span
    scratch = sums * dtype.itemsize + planes * (tiles * channels + _SKEW) * x.dtype.itemsize + 8 * (tiles + planes)
    tasks = dims.ceil_div(dims.product(grid), dims.maximum(tiles, 1)) * dims.ceil_div(outputs, span)
    return [Launch(routine, tiling, tasks, planes * tiles * span * channels // 16, scratch)]


class _Callees(NamedTuple):
    forward: Any
    multiply: Any
    backward: Any


class _Sizes(NamedTuple):
    height: Any
    width: Any
    channels: Any
    outputs: Any
    tiles_per_task: Any


@dataclass(frozen=True)
class Tiles:
    formula: Formula
    side: int
    span: int
    dtype: DType
    callees: _Callees
    x: Strided
    weights: Address
    grid: tuple[Word, ...]
    sizes: _Sizes

    def emit(self, target: Target) -> Function:
        k, side, span, planes = Kernel(target), self.side, self.span, (self.side + 2) ** 2
        k.hides_counters = True
        (forward, multiply, backward), grid = k.read_named(self.callees), list(map(k.read, self.grid))
        height, width, channels, outputs, tiles = k.read_named(self.sizes)
        column_blocks = (outputs + (span - 1)) // span
        block, column_block = unravel(k.task, [k.constant(0), column_blocks])
        first, left = block * tiles, column_block * span
        stop, right = at_most(first + tiles, math.prod(grid)), at_most(left + span, outputs)

        results, sum_stride, input_stride = k.scratch(self.dtype), tiles * span + _SKEW, tiles * channels + _SKEW
        sums = results + side * side * span
        inputs = Pointer.at(k, (sums + planes * sum_stride).address, self.x.address.dtype)
        addresses = Pointer.at(k, (inputs + planes * input_stride).address, dtypes.int64)
        offsets, strides = addresses + tiles, map(k.read, self.x.strides[-3:-1])
        are_new = k.previous < block * column_blocks  # or else this thread has just transformed these tiles
        with k.when(are_new), each_position(k, first, stop, grid) as (tile, (*image, y, x)):
            row, corner = inputs + (tile - first) * channels, self.x.at(k, [*image, y * side, x * side])
            (addresses + (tile - first)).store(row.address)
            lasts = (height + 1 - y * side, width + 1 - x * side)
            k.call(forward, row.address, input_stride, corner.address, *strides, *lasts, channels)

        depth = channels if self.dtype.is_float else channels >> 1
        with k.loop(0, planes) as plane:
            offsets.store(plane * input_stride)
            b = k.pointer(self.weights) + (column_block * planes + plane) * depth * span
            arguments = Arguments(
                c=(sums + plane * sum_stride).address,
                c_stride=span,
                row_addresses=addresses.address,
                run_offsets=offsets.address,
                b=b.address,
                rows=stop - first,
                columns=right - left,
                runs=1,
                run_length=channels,
            )
            k.call(multiply, *arguments)

        outside = Point(k, self.formula)
        with each_position(k, first, stop, grid) as (tile, (*image, y, x)):
            k.call(backward, results.address, (sums + (tile - first) * span).address, sum_stride)
            rows, columns = at_most(height - y * side, side), at_most(width - x * side, side)
            with k.loop(0, rows) as i, k.loop(0, columns) as j:
                line = outside.at(dict(enumerate([*image, y * side + i, x * side + j])))
                emit_epilogue(line, results + (i * side + j) * span, left, right)
        k.finish()
        return k
