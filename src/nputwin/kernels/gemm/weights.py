"""Packing constant right operands, once for all of a session's plans."""

import numpy as np

from nputwin.formats.dtypes import Array
from nputwin.graph.core import Value
from nputwin.graph.dims import Dim, is_literal
from nputwin.graph.types import TensorType
from nputwin.kernels.family import Machine
from nputwin.kernels.gemm.packing import pack_weights
from nputwin.kernels.group import Access


def packed_weights(
    b: Access, step: Dim, shape: tuple[Dim, Dim, Dim], width: int, in_pairs: bool, machine: Machine
) -> Value | None:
    """b in panels, if it is one constant matrix. `shape` is its runs, their length, and its columns.

    With `in_pairs`, two terms share an int32, if they all fit int16. An odd run ends in a zero.
    """
    data = None if b.buffer is None else b.buffer.data
    numbers = [dim for dim in (b.offset, step, b.strides[-1], *shape) if isinstance(dim, int)]
    if data is None or len(numbers) < 6 or not all(is_literal(stride, 0) for stride in b.strides[:-1]):
        return None
    offset, step, column_stride, runs, length, columns = numbers
    if 0 in (step, column_stride) and min(runs * length, columns) > 1:  # a broadcast, which packing would write out
        return None
    key = (b.buffer, *numbers, width, in_pairs)
    if key not in machine.packed:
        bits = np.ascontiguousarray(data).reshape(-1)[offset:].view(data.dtype if in_pairs else f"i{data.itemsize}")
        strides = (step * data.itemsize, column_stride * data.itemsize)
        matrix = np.lib.stride_tricks.as_strided(bits, (runs * length, columns), strides)
        if in_pairs and data.itemsize > 2 and not np.array_equal(matrix, matrix.astype(np.int16)):
            return None
        panels = (
            pack_weights(_paired(matrix, runs, length), width)
            if in_pairs
            else pack_weights(matrix, width).view(data.dtype)
        )
        machine.packed[key] = Value(TensorType.of(panels), data=panels)
    return machine.packed[key]


def _paired(matrix: Array, runs: int, length: int) -> Array:
    columns, pairs = matrix.shape[1], (length + 1) // 2
    terms = np.zeros((columns, runs, 2 * pairs), np.int16)
    terms[..., :length] = matrix.T.reshape(columns, runs, length)
    return terms.view(np.int32).reshape(columns, runs * pairs).T
