"""What a file declares about a tensor, and the elements that it stores."""

import math
from typing import Any, NamedTuple

import numpy as np

from nputwin.dialects.tflite import schema
from nputwin.errors import InvalidModel, Unsupported
from nputwin.formats.dtypes import Array, DType
from nputwin.graph import limits
from nputwin.graph.types import PartialType

_BITS = {"INT4": 4, "INT2": 2}
_BLOCKWISE = 2


class Declared(NamedTuple):
    """`real = scale * (code - zero_point)`, with one pair for the tensor or one for each place along `axis`."""

    name: str
    dtype: DType
    shape: tuple[int, ...]
    signature: tuple[int, ...]
    """The shape, with -1 where a run may choose the extent."""
    scales: Array
    zero_points: Array
    axis: int

    @property
    def type(self) -> PartialType:
        return PartialType(self.dtype, tuple(None if extent < 0 else extent for extent in self.signature))

    @property
    def is_quantised(self) -> bool:
        return self.dtype.is_integer and bool(self.scales.any())

    @property
    def scale(self) -> np.float32:
        return self.scales[0] if self.scales.size else np.float32(0)

    @property
    def zero_point(self) -> int:
        return int(self.zero_points[0]) if self.zero_points.size else 0

    def zeros(self) -> Array:
        """What a variable starts as."""
        limits.require_memory(math.prod(self.shape) * self.dtype.itemsize, f"the variable {self.name!r} needs")
        return np.full(self.shape, self.zero_point if self.dtype.bits == 8 else 0, self.dtype.numpy)


def declare(entry: dict[str, Any], name: str) -> Declared:
    if (dtype := schema.TYPES.get(entry["type"])) is None:
        raise Unsupported(f"tensor {name!r}: the type {entry['type']} is not supported")
    shape, signature = tuple(entry["shape"]), tuple(entry["shape_signature"] or entry["shape"])
    if min(shape, default=0) < 0 or len(signature) != len(shape):
        raise InvalidModel(f"tensor {name!r}: has the shape {list(shape)} and the signature {list(signature)}")
    limits.check_shape(shape)
    found = entry["quantization"] or {"scale": [], "zero_point": [], "quantized_dimension": 0, "details_type": 0}
    if found["details_type"] or entry["external_buffer"]:
        feature = "an external buffer" if entry["external_buffer"] else "quantisation in blocks or of a custom kind"
        raise Unsupported(f"tensor {name!r}: {feature} is not supported")
    scales, zero_points = np.array(found["scale"], np.float32), np.array(found["zero_point"] or [0], np.int64)
    axis = found["quantized_dimension"] if len(shape) > 1 else 0
    if dtype.is_integer and scales.size:
        least, greatest = dtype.limits
        if (
            not (np.isfinite(scales) & (scales >= 0)).all()
            or not least <= zero_points.min() <= zero_points.max() <= greatest
        ):
            raise InvalidModel(f"tensor {name!r}: its scales must be positive, and its zero points must fit {dtype}")
        if scales.size > 1 and (not 0 <= axis < len(shape) or shape[axis] != scales.size):
            raise InvalidModel(f"tensor {name!r}: has {scales.size} scales for axis {axis} of {list(shape)}")
        if zero_points.size not in (1, scales.size):
            raise InvalidModel(f"tensor {name!r}: has {scales.size} scales, but {zero_points.size} zero points")
    return Declared(name, dtype, shape, signature, scales, zero_points, axis)


def stored_elements(entry: dict[str, Any], declared: Declared, data: memoryview) -> Array:
    """A view of the file's bytes, unless they are packed or sparse."""
    bits, count = _BITS.get(entry["type"], 8 * declared.dtype.itemsize), math.prod(declared.shape)
    limits.require_memory(count * declared.dtype.itemsize, f"tensor {declared.name!r} needs")
    if entry["sparsity"] is not None:
        count = 8 * len(data) // bits
    elif len(data) < (needed := -(-count * bits // 8)):
        raise InvalidModel(
            f"tensor {declared.name!r}: {declared.type} takes {needed} bytes, but {len(data)} are stored"
        )
    if bits < 8:
        fields = np.frombuffer(data, np.int8)[:, None] << np.arange(8 - bits, -1, -bits, dtype=np.int8)
        elements = (fields >> (8 - bits)).reshape(-1)[:count]
    else:
        elements = np.require(np.frombuffer(data, declared.dtype.numpy, count), requirements="A")
    if declared.dtype.kind == "bool":
        elements = elements.view(np.uint8) != 0
    if entry["sparsity"] is None:
        return elements.reshape(declared.shape)
    try:
        return _dense(elements, declared.shape, **entry["sparsity"])
    except (ValueError, IndexError, TypeError, ZeroDivisionError) as error:
        raise InvalidModel(f"tensor {declared.name!r}: its sparse form does not hold together: {error}") from None


def _dense(
    elements: Array, shape: tuple[int, ...], traversal_order: list[int], block_map: list[int], dim_metadata: list[Any]
) -> Array:
    """Each level, in the order of traversal, is dense or is compressed as in CSR. Blocks are further axes."""
    places, rank = np.zeros((1, 0), np.int64), len(shape)
    for level in dim_metadata:
        if level["format"]:
            counts, indices = (
                np.diff(level["array_segments"]["values"]),
                np.array(level["array_indices"]["values"], int),
            )
            if counts.sum() != indices.size:
                raise ValueError("its segments do not cover its indices")
        elif 0 <= len(places) * level["dense_size"] <= math.prod(shape):
            counts, indices = level["dense_size"], np.tile(np.arange(level["dense_size"]), len(places))
        else:
            raise ValueError("it has more places than its shape")
        places = np.column_stack([np.repeat(places, counts, 0), indices])
    by_axis = dict(zip(traversal_order, places.T, strict=True))
    if sorted(by_axis) != list(range(rank + len(block_map))):
        raise ValueError("its order of traversal must name each axis once")
    index = [by_axis[axis] for axis in range(rank)]
    for block, axis in enumerate(block_map, rank):
        index[axis] = index[axis] * dim_metadata[traversal_order.index(block)]["dense_size"] + by_axis[block]
    result = np.zeros(shape, elements.dtype)
    result[tuple(index)] = elements[: len(places)]
    return result
