"""Panels of scaled weights. A block is a row of scales, perhaps one of zero points, and then rows of words of codes."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from nputwin.formats import dtypes
from nputwin.formats.dtypes import Array
from nputwin.graph.types import TensorType
from nputwin.jit.casts import cast
from nputwin.jit.function import Function
from nputwin.jit.memory import Pointer, aligned_empty
from nputwin.jit.vector import Vector, intrinsic, lane_numbers
from nputwin.kernels.family import Machine, PackedWeights
from nputwin.ops.scaled import Coding, ScaledWeights

_AHEAD_BYTES = 4096


def _rows(coding: Coding) -> tuple[int, int]:
    """Of a block's head, and of its words."""
    return 1 + (coding.zero_point is None), coding.block * coding.codes.bits // 32


def packed_scaled(weights: ScaledWeights, width: int, machine: Machine) -> PackedWeights:
    """As `[1, panels, rows, width]`."""
    if not isinstance(packed := machine.packed.get(key := (weights, width)), PackedWeights):
        (depth, columns), (head, words) = map(int, weights.shape), _rows(weights.coding)
        shape = (-(-columns // width), depth // weights.coding.block, head + words, width)
        type_, source = TensorType(dtypes.int32, (1, shape[0], shape[1] * shape[2], width)), weights.source
        unpack = partial(_unpack, shape=shape, head=head, columns=columns, dtype=source.dtype.numpy) if source else None
        machine.packed[key] = packed = PackedWeights(type_, partial(_pack, weights, shape), source, unpack)
        if weights.stored_scales is not None:
            packed.also_holds(weights.stored_scales, partial(_unpack_scales, shape=shape, columns=columns))
    return packed


def _pack(weights: ScaledWeights, shape: tuple[int, ...]) -> Array:
    (words, *heads), panels, width = weights.parts(), aligned_empty(shape, np.int32), shape[3]
    parts = [*(x.astype(np.float32).view(np.int32)[..., None] for x in heads if x is not None)]
    parts.append(words.reshape(len(words), shape[1], -1))
    panels[-1] = 0
    for panel, start in zip(panels, range(0, len(words), width), strict=True):
        for row, part in enumerate(part[start : start + width].transpose(1, 2, 0) for part in parts):
            panel[:, row : row + part.shape[1], : part.shape[2]] = part
    return panels


def _unpack(panels: Array, shape: tuple[int, ...], head: int, columns: int, dtype: np.dtype) -> Array:
    by_column = panels.reshape(shape)[:, :, head:].transpose(0, 3, 1, 2).reshape(shape[0] * shape[3], -1)
    return by_column[:columns].ravel().view(dtype)


def _unpack_scales(panels: Array, shape: tuple[int, ...], columns: int) -> Array:
    by_column = panels.reshape(shape)[:, :, 0].transpose(0, 2, 1).reshape(shape[0] * shape[3], -1)
    return by_column[:columns].ravel().view(np.float32)


def each_term(
    f: Function, coding: Coding, panel: Pointer, start: Vector, stop: Vector, vectors: int, lanes: int
) -> Iterator[tuple[Vector, int, int, Vector]]:
    """Write loops over the terms of whole blocks. Gives a term as a sum of two numbers, a vector's, and its weights."""
    (head, rows), per_word, width = _rows(coding), 32 // coding.codes.bits, vectors * lanes
    with f.loop(start // coding.block, stop // coding.block) as number:
        block = panel + number * ((head + rows) * width)
        heads = [
            [(block + (row * width + v * lanes)).load(lanes).bitcast(dtypes.float32) for v in range(vectors)]
            for row in range(head)
        ]
        for first in range(0, head * width, 16):
            (block + (first + _AHEAD_BYTES // 4)).prefetch()
        with f.loop(0, rows) as row:
            place = block + (row + head) * width
            for first in range(0, width, 16):
                (place + (first + _AHEAD_BYTES // 4)).prefetch()
            words, term = (
                [(place + v * lanes).load(lanes) for v in range(vectors)],
                number * coding.block + row * per_word,
            )
            for field in range(per_word):
                for v, word in enumerate(words):
                    centred = _centred(f, coding, word, field)
                    weights = (centred if head == 1 else centred - heads[1][v]) * heads[0][v]
                    if coding.rounds_to is not None:
                        weights = cast(cast(weights, coding.rounds_to, f.target), dtypes.float32, f.target)
                    yield term, field, v, weights


def _centred(f: Function, coding: Coding, word: Vector, field: int) -> Vector:
    """The codes in this field of the words, less any zero point that all share."""
    bits = coding.codes.bits

    def values(word: Vector, field: int) -> Vector:
        top = word << 32 - bits * (field + 1)
        codes = top >> 32 - bits if coding.codes.kind == "int" else (word >> bits * field) & (1 << bits) - 1
        if coding.codes.is_float:
            codes = codes.to(dtypes.uint8).like(codes.to(dtypes.uint8).ir, coding.codes)
        real = cast(codes, dtypes.float32, f.target)
        return real - coding.zero_point if coding.zero_point else real

    if bits == 8 and coding.codes.is_integer and (coding.zero_point or 0) in range(-255, 256):
        # A byte at the low end of 2^23 is that much more, which saves a conversion.
        flip, size = 128 * (coding.codes.kind == "int"), 4 * word.lanes
        unsigned, base = (
            x.reinterpreted(dtypes.uint8) for x in (word ^ -0x7F7F7F80 * bool(flip), word.filled(0x4B000000))
        )
        placed = unsigned.shuffle([size + n if n % 4 else n + field for n in range(size)], base)
        return placed.reinterpreted(dtypes.float32) - (2**23 + flip + (coding.zero_point or 0))
    if bits > 4 or word.lanes < 16:
        return values(word, field)
    table = values(lane_numbers(f.builder, 16, dtypes.int32), 0)  # one instruction picks by the low four bits
    picked = intrinsic(f.builder, "x86.avx512.permvar.sf.512", [], table.ir.type, table.ir, (word >> 4 * field).ir)
    return table.like(picked)
