"""Packing constant right operands, once for all of a session's plans."""

from collections.abc import Callable
from functools import partial

import numpy as np

from nputwin.formats.dtypes import Array
from nputwin.graph.core import Value
from nputwin.graph.dims import Dim, is_literal
from nputwin.graph.types import TensorType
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
    b: Access, step: Dim, shape: tuple[Dim, Dim, Dim], width: int, in_pairs: bool, machine: Machine
) -> Value | None:
    """b in panels, if it is one constant matrix. `shape` is its runs, their length, and its columns.

    With `in_pairs`, two terms share an int32, if they all fit int16. An odd run ends in a zero.
    """
    (runs, length, columns), b = shape, b._replace(strides=(*b.strides[:-1], step, b.strides[-1]))
    if (read := constant_matrix(b, runs * length, columns)) is None:
        return None
    key = (b.buffer, b.offset, *b.strides[-2:], *shape, width, in_pairs)
    if key not in machine.packed:
        matrix = read()
        if in_pairs and matrix.itemsize > 2 and not np.array_equal(matrix, matrix.astype(np.int16)):
            return None
        panels = pack_weights(_paired(matrix, int(runs), int(length)) if in_pairs else matrix, width)
        machine.packed[key] = Value(TensorType.of(panels), data=panels)
        if not in_pairs and b.buffer is not None:
            _release(b.buffer, matrix, panels)
    return machine.packed[key]


def _release(buffer: Value, matrix: Array, panels: Array) -> None:
    """Let go of a constant whose every element is in the panels, so that weights are held once."""
    order = "C" if matrix.flags.c_contiguous else "F" if matrix.flags.f_contiguous else ""
    if order and matrix.size == buffer.type.size and matrix.nbytes >= _WORTH_RELEASING_BYTES:
        buffer.release(partial(unpack_weights, panels, matrix.shape[1], order))


def _paired(matrix: Array, runs: int, length: int) -> Array:
    columns, pairs = matrix.shape[1], (length + 1) // 2
    terms = np.zeros((columns, runs, 2 * pairs), np.int16)
    terms[..., :length] = matrix.T.reshape(columns, runs, length)
    return terms.view(np.int32).reshape(columns, runs * pairs).T
