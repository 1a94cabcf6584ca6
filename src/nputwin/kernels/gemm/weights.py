"""Packing constant right operands, once for all of a session's plans."""

from collections.abc import Callable
from functools import partial

import numpy as np

from nputwin.formats import dtypes
from nputwin.formats.dtypes import Array
from nputwin.graph.core import Value
from nputwin.graph.dims import Dim, Shape, is_literal, round_up
from nputwin.graph.types import TensorType
from nputwin.jit.target import Target
from nputwin.kernels.family import Machine, PackedWeights
from nputwin.kernels.gemm.packing import pack_weights, unpack_weights
from nputwin.kernels.group import Access

_WORTH_RELEASING_BYTES = 1 << 16


def constant_matrices(b: Access, batch: Shape, depth: Dim, columns: Dim) -> Callable[[], Array] | None:
    """What reads b as `[matrices, depth, columns]`, if it is constant and moves along at most one axis of the batch."""
    moving = [pair for pair in zip(batch, b.strides, strict=False) if not is_literal(pair[1], 0)] or [(1, 0)]
    buffer, numbers = (
        b.buffer,
        [x for x in (b.offset, *moving[0], *b.strides[-2:], depth, columns) if isinstance(x, int)],
    )
    if not (buffer and buffer.is_constant and len(numbers) == 7 and len(moving) == 1):
        return None
    offset, count, *strides, depth, columns = numbers
    if 0 in strides[1:] and min(depth, columns) > 1:  # a broadcast, which packing would write out
        return None
    if count > 1 and count * depth * columns > buffer.type.size:  # windows that overlap
        return None

    def read() -> Array:
        flat = np.ascontiguousarray(buffer.data).reshape(-1)[offset:]
        bits = flat.view(f"i{flat.itemsize}")
        view = np.lib.stride_tricks.as_strided(bits, (count, depth, columns), [n * flat.itemsize for n in strides])
        return view.view(flat.dtype)

    return read


def packed_weights(
    b: Access, step: Dim, shape: Shape, width: int, together: int, machine: Machine, multiple: int = 1
) -> Value | None:
    """b as `[matrices, panels, rows, width]`. `shape` is its batch, its runs, their length, and its columns.

    If `together` is more than 1, so many terms share an int32, provided that they all fit. An odd run ends in a zero,
    and so does a panel up to a `multiple` of rows.
    """
    (*batch, runs, length, columns), b = shape, b._replace(strides=(*b.strides[:-1], step, b.strides[-1]))
    if (read := constant_matrices(b, tuple(batch), runs * length, columns)) is None:
        return None
    moving = [pair for pair in zip(batch, b.strides, strict=False) if not is_literal(pair[1], 0)]
    key = (b.buffer, b.offset, *moving, *b.strides[-2:], *shape[-3:], width, together, multiple)
    if (packed := machine.packed.get(key)) is not None:
        return packed
    assert b.buffer is not None
    runs, length, columns = map(int, shape[-3:])
    rows = int(round_up(runs * -(-length // together), multiple))
    panels = (moving[0][0] if moving else 1, -(-columns // width), rows, width)
    if together == 1:
        unpack = _unpacking(b, runs * length, columns)
        packed = PackedWeights(
            TensorType(b.buffer.dtype, panels), lambda: pack_weights(read(), width), b.buffer, unpack
        )
    elif _fits_in_words(read(), length, together, machine.target):
        in_words = partial(_in_words, runs=runs, length=length, together=together, rows=rows)
        packed = PackedWeights(TensorType(dtypes.int32, panels), lambda: pack_weights(in_words(read()), width))
    else:
        return None
    return machine.packed.setdefault(key, packed)


def _unpacking(b: Access, depth: int, columns: int) -> Callable[[Array], Array] | None:
    """What gives the constant back from the panels, if they have all of it and it is worth releasing."""
    assert b.buffer is not None
    order = {(columns, 1): "C", (1, depth): "F"}.get((int(b.strides[-2]), int(b.strides[-1])))
    is_whole = (
        depth * columns == b.buffer.type.size and depth * columns * b.buffer.dtype.itemsize >= _WORTH_RELEASING_BYTES
    )
    return partial(unpack_weights, columns=columns, order=order) if order and is_whole else None


def _fits_in_words(matrix: Array, length: int, together: int, target: Target) -> bool:
    least, greatest = int(matrix.min(initial=0)), int(matrix.max(initial=0))
    if together == 2:
        return least >= -(2**15) and greatest < 2**15
    return length % 4 == 0 and greatest < 2**7 and max(-least, greatest, 1) <= target.largest_byte_weight


def _in_words(matrices: Array, runs: int, length: int, together: int, rows: int) -> Array:
    (count, _, columns), words = matrices.shape, -(-length // together)
    terms = np.zeros((count, columns, together * rows), f"i{4 // together}")
    by_runs = terms[..., : runs * words * together].reshape(count, columns, runs, words * together)
    by_runs[..., :length] = matrices.mT.reshape(count, columns, runs, length)
    return terms.view(np.int32).mT
