"""Running the dialect's operators on views of the caller's memory."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from nputwin.formats.dtypes import Array
from nputwin.runtime import single_op
from nputwin.runtime.cache import Cache
from nputwin.runtime.fast_path import FastPath, call_key
from nputwin.sip.arguments import REAL, operands

_INPUTS = ("a", "b", "c", "d", "e")
fast_paths = Cache[object, FastPath]()
"""Each key starts with the name of a routine or an operator."""


def pairs(x: Array) -> Array:
    """complex64 as float32 with a last axis of 2. Other arrays are left as they are."""
    return x[..., None].view(np.float32) if x.dtype.kind == "c" else x


def floats(a: Array) -> Array:
    """A matrix's rows as float32, two for each complex number. It is a copy unless they lie in order."""
    return np.ascontiguousarray(a).view(np.float32)


def from_pairs(x: Array) -> Array:
    return x.view(np.complex64)[..., 0] if x.dtype == np.float32 else x


def packed(x: Array) -> Array:
    """A complex number as one unsigned integer. float32 is left as it is."""
    if x.dtype.kind == "c":
        return x.view(np.uint64)
    return np.ascontiguousarray(x).view(np.uint32)[..., 0] if x.dtype == np.float16 else x


def from_packed(x: Array) -> Array:
    if x.dtype == np.uint64:
        return x.view(np.complex64)
    return x[..., None].view(np.float16) if x.dtype == np.uint32 else x


def in_memory_order(a: Array) -> tuple[Array, bool]:
    """A matrix, or its transpose if that is the one whose rows lie in order; and whether it is the transpose."""
    is_by_columns = not a.flags.c_contiguous and abs(a.strides[0]) < abs(a.strides[1])
    return (a.T, True) if is_by_columns else (a, False)


def run(op_type: str, *inputs: Array, **attributes: Any) -> Array:
    return single_op.call_operator(op_type, "sip", op_type, dict(zip(_INPUTS, inputs, strict=False)), 1, **attributes)[
        0
    ]


def fast_path_for(op_type: str, inputs: Sequence[Array], attributes: dict[str, Any], count: int = 1) -> FastPath:
    runner = single_op.runner_for(op_type, "sip", op_type, _INPUTS[: len(inputs)], count, attributes)
    return runner.fast_path(tuple(runner.graph.outputs), dict(zip(_INPUTS, inputs, strict=False)))


def reduced(routine: str, op_type: str, dtype: str, *vectors: Any, **attributes: Any) -> Any:
    """The one number that a routine makes of the vectors x, or x and y. Complex ones are packed."""
    x, y = vectors[0], vectors[-1]  # this is `call_key` written out, since the whole call takes microseconds
    key = (routine, x.dtype, x.shape, y.dtype, y.shape) if type(x) is type(y) is np.ndarray else None
    if path := fast_paths.get(key):
        return path(vectors if dtype == REAL else list(map(packed, vectors)))[0]
    checked = operands(routine, dtype, "n " * len(vectors), **dict(zip("xy", vectors, strict=False)))
    path = fast_path_for(op_type, inputs := list(map(packed, checked)), attributes)
    if key is not None and all(map(operator.is_, checked, vectors)):
        fast_paths.add(key, path)
    return path(inputs)[0]


def update(targets: Sequence[Array], op_type: str, *inputs: Array, **attributes: Any) -> None:
    """Write the results into `targets`. One may itself be an input, if the operator reads it only elementwise."""
    # Other overlaps, and targets with gaps, are filled after the run.
    is_apart = all(
        sum(x is target for x in inputs) <= 1
        and not any(x is not target and np.may_share_memory(x, target) for x in inputs)
        for target in targets
    )
    key = call_key(inputs, op_type, *attributes.items())
    path = fast_paths.get(key) or fast_path_for(op_type, inputs, attributes, len(targets))
    if key is not None and key not in fast_paths:
        fast_paths.add(key, path)
    for target, result in zip(targets, path(inputs, targets if is_apart else ()), strict=True):
        if result is not target:
            target[...] = result.reshape(target.shape)
