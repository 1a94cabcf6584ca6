"""A device's tensors in the form in which they are computed with, and the model's inputs."""

from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np

from nputwin.compare.error_model.rounding import coarsest, limits_of
from nputwin.errors import InvalidInput
from nputwin.formats import dtypes
from nputwin.formats.casts import cast
from nputwin.formats.dtypes import Array, DType
from nputwin.graph.source import SourceGraph
from nputwin.runtime.arrays import checked_type

MASK = -1e9
"""Models add this or less to a score to hide it."""


class Source(Protocol):
    """A dump, or another runtime's tensors."""

    unmatched: list[str]

    def __contains__(self, name: str) -> bool: ...

    def load(self, name: str, dtype: DType, shape: tuple[int, ...] | None) -> Array: ...


def numbers_of(array: Array, dtype: DType) -> Array:
    """In float64. `dtype` is the model's."""
    return np.asarray(cast(array, dtype, dtypes.float32) if dtype.coded else array, np.float64)


def without_masks(expected: Array, observed: Array, storage: DType) -> Array:
    """A mask's stand-in for minus infinity is as good at the end of a narrow type's range, or beyond it."""
    if storage not in (dtypes.float16, dtypes.bfloat16):
        return expected
    end = -limits_of(storage).largest
    if not np.fmin.reduce(observed, None, initial=0) <= 0.98 * end:
        return expected
    is_mask = (expected <= min(MASK, end)) | (abs(expected - end) <= -0.02 * end)
    return np.where(is_mask & (observed <= 0.98 * end), observed, expected)


class Observations:
    """`overridden` are the inputs that the source has, but that the user gave too."""

    def __init__(self, source: Source, label: str) -> None:
        self._source, self._label, self.unmatched = source, label, source.unmatched
        self.overridden: set[str] = set()
        self.lacking: Mapping[str, str] = getattr(source, "lacking", {})
        """The outputs that the source must have and does not, each with the reason."""
        self.remarks: list[str] = getattr(source, "remarks", [])
        self.is_model: bool = getattr(source, "is_model", False)
        self.narrowed: dict[str, DType] = {}
        """The inputs that came from the source in a narrower float type than the model's."""

    def __contains__(self, name: str) -> bool:
        return bool(name) and name in self._source

    def load(
        self, name: str, dtype: DType, shape: tuple[int, ...] | None, is_guess: bool = False
    ) -> tuple[Array, DType]:
        """The tensor, in the model's type unless both are floats, and the type that the device held it in."""
        array = np.asarray(self._source.load(name, dtype, shape))
        held = dtypes.as_dtype(array.dtype)
        if shape is not None and [n for n in array.shape if n != 1] == [n for n in shape if n != 1]:
            array = array.reshape(shape)
        dtype = held if is_guess else dtype
        if held in dtypes.FLOATS and dtype in dtypes.FLOATS:
            return array, held
        if array.dtype == dtype.numpy:
            return array, dtype
        # Files widen what they cannot name, and devices have no int64 or bool of their own.
        if not {held.kind, dtype.kind} & {"string", "complex"} and dtype not in dtypes.FLOATS:
            converted = cast(array, held, dtype)
            if np.array_equal(numbers_of(converted, dtype), numbers_of(array, held), equal_nan=True):
                return converted, dtype
        raise InvalidInput(f"{self._label}: {name!r} holds {held} values, which do not fit the model's {dtype}")


def refuse_unknown_inputs(graph: SourceGraph, given: Mapping[str, Any]) -> None:
    for name in given.keys() - graph.inputs.keys():
        raise InvalidInput(f"{graph.origin}: the model has no input {name!r}; it has {list(graph.inputs)}")


def gather_inputs(
    graph: SourceGraph, given: Mapping[str, Any], observations: Observations | None, how: str = "with -i"
) -> dict[str, Any]:
    """Those that the user gave, and the rest from the dump. `how` says how to give one."""
    refuse_unknown_inputs(graph, given)
    inputs = dict(given)
    for name, declared in graph.inputs.items():
        is_dumped = observations is not None and name in observations and not declared.containers
        if observations is not None and is_dumped and name in given:
            observations.overridden.add(name)
        elif observations is not None and is_dumped:
            extents = [dim for dim in declared.shape or () if isinstance(dim, int)]
            shape = tuple(extents) if declared.shape is not None and len(extents) == len(declared.shape) else None
            array, held = observations.load(name, declared.dtype or dtypes.float32, shape, declared.dtype is None)
            inputs[name] = array.astype((declared.dtype or held).numpy)
            if declared.dtype in dtypes.FLOATS and coarsest(declared.dtype, held) is not declared.dtype:
                observations.narrowed[name] = held
        elif name not in given and name not in graph.constants:
            if "optional" not in declared.containers:
                where = "" if observations is None else " from the dump"
                raise InvalidInput(f"{graph.origin}: input {name!r} ({declared}) is missing{where}; give it {how}")
            inputs[name] = None
        if name in inputs:
            checked_type(inputs[name], declared, f"{graph.origin}: input {name!r}")
    return inputs
