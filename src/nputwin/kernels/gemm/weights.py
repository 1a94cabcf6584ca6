"""Packing constant right operands, once for all of a session's plans."""

from collections.abc import Callable
from functools import partial

import numpy as np

from nputwin.formats.dtypes import Array
from nputwin.graph.core import Value
from nputwin.graph.dims import Dim, is_literal
from nputwin.graph.types import TensorType
from nputwin.jit.target import Target
from nputwin.kernels.family import Machine
from nputwin.kernels.gemm.packing import pack_weights, unpack_weights
from nputwin.kernels.group import Access

_WORTH_RELEASING_BYTES = 1 << 16


def constant_matrix(b: Access, depth: Dim, columns: Dim) -> Callable[[], Array] | None:
    """What reads b, if it is one constant matrix."""
    buffer, numbers = b.buffer, [x for x in (b.offset, *b.strides[-2:], depth, columns) if isinstance(x, int)]
    batch_strides = b.strides[:-2]
    if not (buffer and buffer.is_constant and len(numbers) == 5 and all(is_literal(x, 0) for x in batch_strides)):
        return None
    offset, *strides, depth, columns = numbers
    if 0 in strides and min(depth, columns) > 1:  # a broadcast, which packing would write out
        return None

    def read() -> Array:
        flat = np.ascontiguousarray(buffer.data).reshape(-1)[offset:]
        bits = flat.view(f"i{flat.itemsize}")
        view = np.lib.stride_tricks.as_strided(bits, (depth, columns), [n * flat.itemsize for n in strides])
        return view.view(flat.dtype)

    return read


def packed_weights(
    b: Access, step: Dim, shape: tuple[Dim, Dim, Dim], width: int, together: int, machine: Machine
) -> Value | None:
    """b in panels, if it is one constant matrix. `shape` is its runs, their length, and its columns.

    If `together` is more than 1, so many terms share an int32, provided that they all fit. An odd run ends in a zero.
    """
    (runs, length, columns), b = shape, b._replace(strides=(*b.strides[:-1], step, b.strides[-1]))
    if (read := constant_matrix(b, runs * length, columns)) is None:
        return None
    key = (b.buffer, b.offset, *b.strides[-2:], *shape, width, together)
    if (packed := machine.packed.get(key)) is None:
        matrix = read()
        if together > 1 and not _fits_in_words(matrix, int(length), together, machine.target):
            return None
        panels = pack_weights(_in_words(matrix, int(runs), int(length), together) if together > 1 else matrix, width)
        machine.packed[key] = packed = Value(TensorType.of(panels), data=panels)
        if together == 1 and b.buffer is not None:
            _release(b.buffer, matrix, panels)
    return packed


def _release(buffer: Value, matrix: Array, panels: Array) -> None:
    """Let go of a constant whose every element is in the panels, so that weights are held once."""
    order = "C" if matrix.flags.c_contiguous else "F" if matrix.flags.f_contiguous else ""
    if order and matrix.size == buffer.type.size and matrix.nbytes >= _WORTH_RELEASING_BYTES:
        buffer.release(partial(unpack_weights, panels, matrix.shape[1], order))


def _fits_in_words(matrix: Array, length: int, together: int, target: Target) -> bool:
    least, greatest = int(matrix.min(initial=0)), int(matrix.max(initial=0))
    if together == 2:
        return least >= -(2**15) and greatest < 2**15
    return length % 4 == 0 and greatest < 2**7 and max(-least, greatest, 1) <= target.largest_byte_weight


def _in_words(matrix: Array, runs: int, length: int, together: int) -> Array:
    columns, words = matrix.shape[1], -(-length // together)
    terms = np.zeros((columns, runs, together * words), f"i{4 // together}")
    terms[..., :length] = matrix.T.reshape(columns, runs, length)
    return terms.view(np.int32).reshape(columns, runs * words).T
