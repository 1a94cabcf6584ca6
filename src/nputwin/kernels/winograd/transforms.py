"""Toom-Cook's matrices, and the code that applies them to one tile.

A tile of outputs is `Aᵀ [(G w Gᵀ) ⊙ (Bᵀ x B)] A`. The elementwise product, summed over channels, is one matrix product
for each *plane*: each element of the transformed tile.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from nputwin.formats import dtypes
from nputwin.formats.dtypes import DType
from nputwin.jit.function import Function
from nputwin.jit.memory import Pointer
from nputwin.jit.target import Target
from nputwin.jit.vector import Vector, at_most, fma

Matrix = list[list[float]]

_POINTS = {2: (0, 1, -1), 4: (0, 0.75, -0.75, 1.5, -1.5)}
"""For each side of a tile. These lose fewer digits than 0, ±1 and ±2 do, and A and B are exact in float32."""

INTEGER_SCALE = 2
"""Makes G whole for a side of 2, so that integer sums come out exact and 4 times too large."""


class Matrices(NamedTuple):
    weights: Matrix
    inputs: Matrix
    outputs: Matrix


def matrices(side: int) -> Matrices:
    """G, Bᵀ and Aᵀ. The last point is infinity."""
    points = _POINTS[side]
    others = [[q for q in points if q != p] for p in points]
    scales = [math.prod(p - q for q in rest) for p, rest in zip(points, others, strict=True)]
    weights = [[p**n / scale for n in range(3)] for p, scale in zip(points, scales, strict=True)]
    inputs = [np.poly(roots)[::-1].tolist() for roots in (*others, points)]
    outputs = [[*(p**n for p in points), n == side - 1] for n in range(side)]
    return Matrices([*weights, [0, 0, 1]], inputs, outputs)


def on_both_axes(combine: Callable[[list[float], Sequence[Any]], Any], matrix: Matrix, tile: Any) -> list[Any]:
    """`matrix @ tile @ matrix.T`, row after row. `combine` gives a weighted sum."""
    columns = [[combine(row, column) for row in matrix] for column in zip(*tile, strict=True)]
    return [combine(row, line) for line in zip(*columns, strict=True) for row in matrix]


def _combine(factors: list[float], vectors: Sequence[Vector]) -> Vector:
    terms = sorted(((c, x) for c, x in zip(factors, vectors, strict=False) if c), key=lambda term: term[0] != 1)
    (first, total), *rest = terms
    total = total if first == 1 else total * first
    for factor, x in rest:
        total = total + x if factor == 1 else total - x if factor == -1 else fma(x, factor, total)
    return total


@dataclass(frozen=True)
class Forward:
    """`(planes, plane_stride, x, row_stride, column_stride, last_row, last_column, channels)`: transform a tile of x.

    A tile that overhangs x repeats its last row and column. The channels fill whole vectors.
    """

    side: int
    dtype: DType

    def emit(self, target: Target) -> Function:
        f, lanes = Function(target, 8), min(16, target.vector_bytes // self.dtype.itemsize)
        planes, plane_stride, x, row_stride, column_stride, last_row, last_column, channels = f.arguments
        rows = [Pointer.at(f, x, self.dtype) + at_most(n, last_row) * row_stride for n in range(self.side + 2)]
        columns = [at_most(n, last_column) * column_stride for n in range(self.side + 2)]
        with f.loop(0, channels, lanes) as channel:
            tile = [[(row + channel + column).load(lanes) for column in columns] for row in rows]
            place = Pointer.at(f, planes, self.dtype) + channel
            for value in on_both_axes(_combine, matrices(self.side).inputs, tile):
                place.store(value)
                place += plane_stride
        f.finish()
        return f


@dataclass(frozen=True)
class Backward:
    """`(outputs, planes, plane_stride)`: a tile's outputs from its planes, `width` columns of each."""

    side: int
    dtype: DType
    width: int

    def emit(self, target: Target) -> Function:
        f, lanes, size = Function(target, 3), target.vector_bytes // self.dtype.itemsize, self.side + 2
        outputs, planes = (Pointer.at(f, address, self.dtype) for address in f.arguments[:2])
        with f.loop(0, self.width, lanes) as column:
            sums = [(planes + column + f.arguments[2] * plane).load(lanes) for plane in range(size * size)]
            tile = [sums[start : start + size] for start in range(0, size * size, size)]
            for number, value in enumerate(on_both_axes(_combine, matrices(self.side).outputs, tile)):
                (outputs + column + number * self.width).store(value >> 2 if self.dtype is dtypes.int32 else value)
        f.finish()
        return f
