"""A tensor's stored bytes as an array, and the floats that MindSpore Lite makes of quantised weights as it loads."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nputwin.dialects.mindspore import compression
from nputwin.errors import InvalidModel, Unsupported
from nputwin.formats.dtypes import Array, DType
from nputwin.graph.limits import check_shape, require_memory

Table = Mapping[str, Any]


def stored_array(tensor: Table, dtype: DType) -> Array:
    shape, data, parameters = tensor["dims"], tensor["data"], tensor["quantisation"]
    if min(shape, default=0) < 0:
        raise InvalidModel(f"has data, but its shape {shape} is not fixed")
    check_shape(shape)
    count, width, code = math.prod(shape), parameters[0]["bits"] if parameters else 8, tensor["compression"]
    if tensor["is_huffman_coded"] or code not in ("NONE", "BITPACKING", "INDEXING", "SPARSE", "FSE", "FSE_INT"):
        raise Unsupported(f"its compression is not supported: {'Huffman' if tensor['is_huffman_coded'] else code}")
    is_packed = dtype.is_integer and 0 < width < 16 and width != 8
    if code in ("NONE", "BITPACKING") and not is_packed:
        if len(data) != count * dtype.itemsize:
            raise InvalidModel(f"is {dtype}{shape} and takes {count * dtype.itemsize:,} bytes, not {len(data):,}")
        elements = np.frombuffer(data, np.uint8) != 0 if dtype.kind == "bool" else np.frombuffer(data, dtype.numpy)
        return np.require(elements.reshape(shape), requirements="A")
    require_memory(count * 16, "decompressing it needs")
    if code == "FSE":  # the converter's mixed precision, whose symbols stand for floats
        return compression.decode_entropy(data, count, "<f4").reshape(shape)
    if not (parameters and dtype.is_integer and 0 < width <= 16):
        raise InvalidModel(f"is compressed by {code}, so it must be of quantised integers of 1 to 16 bits")
    if code == "FSE_INT":
        elements = compression.decode_entropy(data, count, "<i4")
    elif code == "INDEXING":
        elements = compression.decode_indexed(data, count, width)
    elif code == "SPARSE":
        elements = compression.decode_sparse(data, count, width, [x["zero_point"] for x in parameters])
    else:
        elements = compression.unpack_bits(data, count, width)
    return elements.astype(dtype.numpy).reshape(shape)


def channel_axis(op_type: str, attributes: Table, position: int, operands: Sequence[Array | None], version: str) -> int:
    """The axis of an input's scales. No file states it: the runtime goes by the node and the file's version."""
    found = re.match(r"MindSpore Lite (\d{1,9})\.(\d{1,9})", version)
    release = tuple(map(int, found.groups())) if found else (0, 0)
    if op_type == "MatMulFusion" and position < 2:
        is_last = attributes["transpose_a"] if position == 0 else not attributes["transpose_b"]
        return is_last - (0 if release < (1, 6) else 2)
    if op_type == "Conv2dTransposeFusion" and release >= (1, 8):
        return -1 if attributes["group"] == 1 else 0
    axis = operands[2] if op_type == "Gather" and len(operands) == 3 and release >= (1, 6) else None
    return int(axis.item()) if axis is not None and axis.size == 1 and axis.dtype.kind == "i" else 0


def real_weights(tensor: Table, stored: Array, axis: int) -> Array:
    """Each channel also has a correction of its variance and mean. Clustered weights index a list of floats."""
    parameters, clusters = tensor["quantisation"], np.array(tensor["clusters"], np.float32)
    if stored.dtype.kind != "i" or not (parameters[0]["is_set"] if parameters else clusters.size):
        return stored
    if clusters.size:
        if stored.dtype != np.int8 or int(stored.max(initial=-128)) + 128 >= clusters.size:
            raise InvalidModel(f"must be int8 that indexes its {clusters.size} clusters")
        return clusters[stored.astype(np.int16) + 128]
    is_per_channel = len(parameters) > 1
    if is_per_channel and not (-stored.ndim <= axis < stored.ndim and stored.shape[axis] == len(parameters)):
        raise InvalidModel(f"has {len(parameters)} scales, which do not fit axis {axis} of {list(stored.shape)}")
    shape = (-1, *[1] * (stored.ndim - 1 - axis % stored.ndim)) if is_per_channel else ()
    scale, zero_point, variance, mean = (
        np.array([x[field] for x in parameters], np.float64).reshape(shape)
        for field in ("scale", "zero_point", "variance_correction", "mean_correction")
    )
    with np.errstate(all="ignore"):
        real = (stored - zero_point) * scale
        if is_per_channel:
            real = real * np.where((variance < 0) | (variance > 10), 1, variance) + mean
        return np.asarray(real, np.float32)
