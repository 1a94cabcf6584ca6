"""Running the dialect's operators on views of the caller's memory."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from nputwin.formats.dtypes import Array
from nputwin.graph.source import SourceGraph, SourceNode
from nputwin.graph.types import PartialType
from nputwin.runtime.engine import Engine
from nputwin.runtime.runner import Runner, make_engine

_INPUTS = ("a", "b", "c", "d", "e")
_OUTPUTS = ("first", "second")


def pairs(x: Array) -> Array:
    """complex64 as float32 with a last axis of 2. Other arrays are left as they are."""
    return x[..., None].view(np.float32) if x.dtype.kind == "c" else x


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
    runner = _runner(op_type, len(inputs), 1, *attributes.items())
    return runner.run(_OUTPUTS[:1], dict(zip(_INPUTS, inputs, strict=False)))[0]


def update(targets: Sequence[Array], op_type: str, *inputs: Array, **attributes: Any) -> None:
    """Write the results into `targets`. One may itself be an input, if the operator reads it only elementwise."""
    names = _OUTPUTS[: len(targets)]
    # Other overlaps, and targets with gaps, are filled after the run.
    is_apart = all(
        sum(x is target for x in inputs) <= 1
        and not any(x is not target and np.may_share_memory(x, target) for x in inputs)
        for target in targets
    )
    runner = _runner(op_type, len(inputs), len(targets), *attributes.items())
    out = dict(zip(names, targets, strict=True)) if is_apart else {}
    for target, result in zip(targets, runner.run(names, dict(zip(_INPUTS, inputs, strict=False)), out), strict=True):
        if result is not target:
            target[...] = result.reshape(target.shape)


@cache
def _engine() -> Engine:
    return make_engine("compiled", None)


@cache
def _runner(op_type: str, inputs: int, outputs: int, *attributes: tuple[str, Any]) -> Runner:
    node = SourceNode("sip", op_type, _INPUTS[:inputs], _OUTPUTS[:outputs], dict(attributes), op_type)
    declared = (dict.fromkeys(names, PartialType()) for names in (node.inputs, node.outputs))
    return Runner(SourceGraph(next(declared), next(declared), [node]), _engine())
