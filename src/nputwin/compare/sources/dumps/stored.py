"""One tensor on disk, and what all readers need."""

import json
import math
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nputwin.compare.sources.dumps.layouts import Layout
from nputwin.errors import Error, InvalidInput
from nputwin.formats import dtypes
from nputwin.formats.casts import cast
from nputwin.formats.dtypes import Array, DType
from nputwin.graph import limits

Read = Callable[[DType, tuple[int, ...] | None], Array]
"""Takes the type and shape that the model expects, since some files do not give their own."""


class Stored(NamedTuple):
    label: str
    """The file's name in its folder, or the key in its archive."""
    value: str | None
    """The model's name for it, if it has one."""
    read: Read
    layout: Layout = Layout()
    rank: tuple[int, ...] = ()
    """Of several copies of one value, the least is read."""


@contextmanager
def reading(place: object) -> Iterator[None]:
    """Name the file in whatever goes wrong."""
    try:
        with limits.within_resources():
            yield
    except OSError as error:
        raise InvalidInput(f"{place}: cannot be read: {error.strerror or error}") from None
    except Error as error:
        raise error._at(str(place)) from None


def read_json(path: Path) -> object:
    try:
        return json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"is not JSON: {error}") from None


def element_count(shape: Sequence[int]) -> int:
    """Refuses a shape past the limits, even an empty one."""
    if min(shape, default=0) < 0:
        raise InvalidInput(f"has the impossible shape {list(shape)!s:.200}")
    limits.check_shape(shape)
    return math.prod(shape)


def size_bytes(dtype: DType, shape: Sequence[int]) -> int:
    return -(-element_count(shape) * dtype.bits // 8)


def read_raw(path: Path, start: int, size: int, dtype: DType, shape: Sequence[int]) -> Array:
    """Little-endian elements at the start of `size` bytes. Those under a byte are packed from its low end."""
    if dtype is dtypes.string:
        raise InvalidInput(f"would hold {dtype}, which has no defined form as raw bytes")
    needed = size_bytes(dtype, shape)
    if size < needed:
        raise InvalidInput(f"holds {size} bytes, but {dtype}{list(shape)} takes {needed}")
    with path.open("rb") as file:
        if (whole := os.fstat(file.fileno()).st_size) < start + needed:
            raise InvalidInput(f"is truncated: it has {whole} bytes, but the tensor ends at {start + needed}")
        limits.require_memory(math.prod(shape) * dtype.itemsize, "the tensor needs")
        data: Array = np.fromfile(file, np.uint8, needed, offset=start)
    if dtype.bits < 8:
        bits = np.unpackbits(data, count=math.prod(shape) * dtype.bits, bitorder="little")
        data = np.packbits(bits.reshape(-1, dtype.bits), axis=1, bitorder="little")
    return (data != 0 if dtype is dtypes.bool_ else data.view(dtype.numpy)).reshape(shape)


def decoded_unless_expected(array: Array, held: DType, expected: DType) -> Array:
    """An array of codes does not say what they mean, so only the model's own type may stay as codes."""
    return cast(array, held, dtypes.float32) if held.coded and held is not expected else array
