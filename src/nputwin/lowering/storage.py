"""Rounding what a node reads and writes to the device's storage type."""

from collections.abc import Iterable

from nputwin.dialects.registry import with_nested
from nputwin.errors import InvalidInput
from nputwin.formats import dtypes
from nputwin.formats.precision import Precision
from nputwin.graph.core import Value
from nputwin.graph.source import SourceGraph
from nputwin.lang import trace
from nputwin.lang.checks import one_of
from nputwin.lang.tensor import Tensor, cast, constant, emit
from nputwin.ops.core import CORE

_STORAGE_TYPES = ("float16", "bfloat16")
_SMALL = 64
"""Elements of a constant that is rounded at once, so that lowerings still see it as one."""


def stored(x: Tensor) -> Tensor:
    """A float32 tensor as the device holds it, in float32 again. Any other is returned as it is."""
    active = trace.current()
    if active.precision.storage is None or x.dtype is not dtypes.float32 or _is_rounded(x.value):
        return x
    if x.value not in active.rounded:
        result = active.rounded[x.value] = _rounded(x).value
        active.unrounded[result] = x.value
    return Tensor(active.rounded[x.value])


def _rounded(x: Tensor) -> Tensor:
    precision, maker = trace.current().precision, x.value.producer
    assert precision.storage is not None
    if x.value.is_constant and x.size <= _SMALL and x.value.data is not None:
        return constant(precision.rounded(x.value.data))
    if maker is not None and maker.op in ("transpose", "reshape"):  # beneath these it fuses with what made x
        return emit(maker.op, stored(Tensor(maker.inputs[0])), **maker.attributes)
    return cast(cast(x, precision.storage, saturate=precision.saturate, quantises=True), dtypes.float32)


def _is_rounded(value: Value) -> bool:
    """Whether it only moves elements that are."""
    unrounded = trace.current().unrounded
    while value not in unrounded:
        if (maker := value.producer) is None or not (CORE[maker.op].kind == "view" or maker.op == "gather"):
            return maker is not None and maker.op == "concat" and all(x in unrounded for x in maker.inputs)
        value = maker.inputs[0]
    return True


def device_precision(graph: SourceGraph, storage: object, keep: Iterable[str], saturate: bool) -> Precision:
    """A caller's options, checked against the model."""
    if storage is not None and not (isinstance(storage, str) and storage in _STORAGE_TYPES):
        raise InvalidInput(f"precision must be None, {one_of(_STORAGE_TYPES)}, not {storage!r}")
    if isinstance(keep, str):
        raise InvalidInput(f"keep must be a list of nodes' names, not the single name {keep!r}")
    kept = list(keep)
    if kept and storage is None:
        raise InvalidInput("keep names the nodes that stay in float32, so it needs a precision for the others")
    labels = {node.atc_name: node.label for node in graph.nodes if kept and node.atc_name}
    labels |= {node.label: node.label for node in with_nested(graph.nodes if kept else [])}
    if unknown := [name for name in kept if not isinstance(name, str) or name not in labels]:
        raise InvalidInput(f"keep names {unknown[0]!r}, but the model has no such node")._at(graph.origin)
    return Precision(
        None if storage is None else dtypes.as_dtype(storage), bool(saturate), frozenset(labels[name] for name in kept)
    )
