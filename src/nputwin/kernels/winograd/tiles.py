"""A task transforms a block of tiles, multiplies each plane on `gemm`'s micro-kernel, and transforms back.

Integer results are exact. Float results are rounded otherwise than the plain sum, and an infinity or a NaN spreads over
its tile, so a strict run does not take them here.
"""

import math
from dataclasses import dataclass

from nputwin.formats import dtypes
from nputwin.formats.dtypes import DType
from nputwin.graph import dims
from nputwin.graph.core import Value
from nputwin.graph.dims import Dim, is_literal
from nputwin.graph.types import TensorType
from nputwin.jit.function import Function
from nputwin.jit.memory import Pointer
from nputwin.jit.target import Target
from nputwin.jit.vector import at_most
from nputwin.kernels.family import Address, Callee, Kernel, Launch, Machine, Strided, Tiling, Word
from nputwin.kernels.formula import Formula, describe
from nputwin.kernels.gemm.blocks import emit_epilogue
from nputwin.kernels.gemm.micro import Arguments, Multiply, register_block
from nputwin.kernels.gemm.weights import constant_matrix
from nputwin.kernels.group import Group
from nputwin.kernels.loops import LANES, each_position, unravel
from nputwin.kernels.point import Point
from nputwin.kernels.winograd.transforms import INTEGER_SCALE, Backward, Forward
from nputwin.kernels.winograd.weights import transformed
from nputwin.passes.integers import largest_magnitude

_WIDTH = 64
"""Output channels in a task."""
_MOST_TILES = {2: 60, 4: 30}
_SMALL_IMAGE = 100
"""Positions below which there are too few large tiles to pay for reading their larger weights."""
_SKEW = 32
"""Elements between planes, which keep them out of each other's cache sets."""


@dataclass
class Winograd:
    strict: bool
    NAME: str = "winograd"

    def supports(self, group: Group) -> str | None:
        if group.anchor is None or group.anchor.node.attributes.get("summed") != 3 or len(group.extents) < 3:
            return "it takes only a convolution of images"
        (x, weights), (a, b), outputs = group.anchor.node.inputs, group.anchor.operands, group.extents[-1]
        if x.shape[-3:-1] != (3, 3) or a.strides[-5:-3] != a.strides[-3:-1] or not is_literal(a.strides[-1], 1):
            return "it takes only 3×3 windows with a stride of 1"
        matrix = constant_matrix(b, weights.shape[-2], outputs)
        if matrix is None or int(x.shape[-1]) % LANES or min(int(x.shape[-1]), int(outputs)) < 2 * LANES:
            return f"it takes constant weights for a multiple of {LANES} channels, and at least {2 * LANES} outputs"
        if (x.dtype, group.anchor.node.output.dtype) == (dtypes.int16, dtypes.int32):
            data, input_bound = matrix(), largest_magnitude(x)
            weight_bound = max(int(data.max()), -int(data.min()))
            fits = max(4 * input_bound, 9 * weight_bound) < 2**15  # what the transforms add up
            fits = fits and INTEGER_SCALE**2 * input_bound * weight_bound * len(data) < 2**31
            return None if fits else "its transformed operands or its scaled sums might overflow"
        is_float32 = x.dtype is weights.dtype is dtypes.float32
        return None if is_float32 and not self.strict else "it rounds otherwise than the plain sum"

    def tile(self, group: Group, machine: Machine) -> list[Launch]:
        assert group.anchor is not None
        (x, weights), (a, b) = group.anchor.node.inputs, group.anchor.operands
        dtype, (*leading, height, width, outputs), channels = group.anchor.node.output.dtype, group.extents, x.shape[-1]
        area = height * width
        side = 4 if dtype.is_float and not (isinstance(area, int) and area < _SMALL_IMAGE) else 2
        grid: tuple[Dim, ...] = (*leading, dims.ceil_div(height, side), dims.ceil_div(width, side))
        blocks = dims.ceil_div(dims.product(grid), _MOST_TILES[side])
        tiles, planes = dims.ceil_div(dims.product(grid), dims.maximum(blocks, 1)), (side + 2) ** 2

        key = (self.NAME, b.buffer, b.offset, b.strides[-2:], channels, outputs, side)
        if (packed := machine.packed.get(key)) is None:
            matrix = constant_matrix(b, weights.shape[-2], outputs)
            assert matrix is not None
            data = transformed(matrix(), side, _WIDTH, register_block(machine.target, dtype).width)
            machine.packed[key] = packed = Value(TensorType.of(data), data=data)

        tiling = Tiling()
        formula = describe(group, tiling, len(group.extents) - 1)
        multiply = Multiply(dtype, x.dtype, dtype, True, "packed" if dtype.is_float else "pairs")
        callees = (Forward(side, x.dtype), multiply, Backward(side, dtype, _WIDTH))
        routine = Tiles(
            formula, side, dtype, tuple(tiling.word(Callee(callee)) for callee in callees), tiling.strided(a),
            tiling.address(packed, 0), *map(tiling.words_for, (group.extents, grid, (channels, tiles))),
        )  # fmt: skip
        sums = planes * (tiles * _WIDTH + _SKEW) + side * side * _WIDTH
        scratch = sums * dtype.itemsize + planes * (tiles * channels + _SKEW) * x.dtype.itemsize + 8 * (tiles + planes)
        tasks = dims.ceil_div(dims.product(grid), dims.maximum(tiles, 1)) * dims.ceil_div(outputs, _WIDTH)
        return [Launch(routine, tiling, tasks, planes * tiles * _WIDTH * channels // 16, scratch)]


@dataclass(frozen=True)
class Tiles:
    formula: Formula
    side: int
    dtype: DType
    callees: tuple[Word, ...]
    x: Strided
    weights: Address
    extents: tuple[Word, ...]
    grid: tuple[Word, ...]
    sizes: tuple[Word, ...]

    def emit(self, target: Target) -> Function:
        k, side, planes = Kernel(target), self.side, (self.side + 2) ** 2
        words = (self.callees, self.extents[-3:], self.grid, self.sizes)
        (forward, multiply, backward), (height, width, outputs), grid, (channels, tiles) = (
            list(map(k.read, some)) for some in words
        )
        column_blocks = (outputs + (_WIDTH - 1)) // _WIDTH
        block, column_block = unravel(k.task, [k.constant(0), column_blocks])
        first, left = block * tiles, column_block * _WIDTH
        stop, right = at_most(first + tiles, math.prod(grid)), at_most(left + _WIDTH, outputs)

        results, sum_stride, input_stride = k.scratch(self.dtype), tiles * _WIDTH + _SKEW, tiles * channels + _SKEW
        sums = results + side * side * _WIDTH
        inputs = Pointer.at(k, (sums + planes * sum_stride).address, self.x.address.dtype)
        addresses = Pointer.at(k, (inputs + planes * input_stride).address, dtypes.int64)
        offsets, strides = addresses + tiles, map(k.read, self.x.strides[-3:-1])
        are_new = k.previous < block * column_blocks  # or else this thread has just transformed these tiles
        with k.when(are_new), each_position(k, first, stop, grid) as (tile, (*image, y, x)):
            row, corner = inputs + (tile - first) * channels, self.x.at(k, [*image, y * side, x * side])
            (addresses + (tile - first)).store(row.address)
            lasts = (height + 1 - y * side, width + 1 - x * side)
            k.call(forward, row.address, input_stride, corner.address, *strides, *lasts, channels)

        depth, zero = channels if self.dtype.is_float else channels >> 1, k.constant(0)
        with k.loop(0, planes) as plane:
            offsets.store(plane * input_stride)
            b = k.pointer(self.weights) + (column_block * planes + plane) * depth * _WIDTH
            arguments = Arguments(
                (sums + plane * sum_stride).address, k.constant(_WIDTH), addresses.address, offsets.address, zero,
                b.address, zero, zero, stop - first, right - left, k.constant(1), channels, *[zero] * 5,
            )  # fmt: skip
            k.call(multiply, *arguments)

        outside = Point(k, self.formula)
        with each_position(k, first, stop, grid) as (tile, (*image, y, x)):
            k.call(backward, results.address, (sums + (tile - first) * _WIDTH).address, sum_stride)
            rows, columns = at_most(height - y * side, side), at_most(width - x * side, side)
            with k.loop(0, rows) as i, k.loop(0, columns) as j:
                line = outside.at(dict(enumerate([*image, y * side + i, x * side + j])))
                emit_epilogue(line, results + (i * side + j) * _WIDTH, left, right)
        k.finish()
        return k
