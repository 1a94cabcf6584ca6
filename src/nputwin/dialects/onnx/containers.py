"""Sequences and optionals. In a run a sequence is a list that nothing changes, and an optional is its value or None."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nputwin.dialects.onnx.schema import dialect, dtype_of
from nputwin.dialects.operator import Function, Subgraph
from nputwin.formats import dtypes
from nputwin.formats.dtypes import Array
from nputwin.graph.types import PartialType
from nputwin.lang.checks import checked_axis, require

_SEQUENCE = ("sequence",)


def _eager(op_type: str, rule: Callable[..., PartialType]) -> Callable[[Function], Function]:
    return dialect.operator(op_type, eager=True, infer=lambda *inputs, **attributes: [rule(*inputs, **attributes)])


def _tensors(*inputs: PartialType | None) -> None:
    for x in inputs:
        require(x is None or not x.containers, "a tensor is needed", found=x)


def _element(sequence: PartialType, *others: PartialType | None, **attributes: object) -> PartialType:
    require(sequence.containers == _SEQUENCE or sequence == PartialType(), "a sequence is needed", found=sequence)
    _tensors(*others)
    return PartialType(sequence.dtype)


def _sequence_of(*elements: PartialType) -> PartialType:
    _tensors(*elements)
    known = list(dict.fromkeys(x.dtype for x in elements if x.dtype))
    require(len(known) <= 1, "a sequence's tensors must have one element type", found=known)
    return PartialType(known[0] if known else None, None, _SEQUENCE)


def _index(position: Array, length: int, last: int) -> int:
    fits = position.size == 1 and -length <= position.item() <= last
    require(fits, f"the position must be one number in [{-length}, {last}]", position=position.tolist())
    return position.item() + length * (position.item() < 0)


@_eager("SequenceEmpty", lambda dtype=1: _sequence_of(PartialType(dtype_of(dtype))))
def sequence_empty(*, dtype: int = 1) -> list[Array]:
    return []


@_eager("SequenceConstruct", _sequence_of)
def sequence_construct(*tensors: Array) -> list[Array]:
    return list(tensors)


@_eager("SequenceInsert", lambda sequence, tensor, *rest: _sequence_of(_element(sequence, *rest), tensor))
def sequence_insert(sequence: list[Array], tensor: Array, position: Array | None = None) -> list[Array]:
    at = len(sequence) if position is None else _index(position, len(sequence), len(sequence))
    return [*sequence[:at], tensor, *sequence[at:]]


@_eager("SequenceErase", lambda *inputs: _sequence_of(_element(*inputs)))
def sequence_erase(sequence: list[Array], position: Array | None = None) -> list[Array]:
    require(sequence, "the sequence is empty")
    at = _index(np.array(-1) if position is None else position, len(sequence), len(sequence) - 1)
    return sequence[:at] + sequence[at + 1 :]


@_eager("SequenceAt", _element)
def sequence_at(sequence: list[Array], position: Array) -> Array:
    require(sequence, "the sequence is empty")
    return sequence[_index(position, len(sequence), len(sequence) - 1)]


@_eager("SequenceLength", lambda sequence: _element(sequence)._replace(dtype=dtypes.int64, shape=()))
def sequence_length(sequence: list[Array]) -> Array:
    return np.array(len(sequence), np.int64)


@_eager("ConcatFromSequence", _element)
def concat_from_sequence(sequence: list[Array], *, axis: int, new_axis: bool = False) -> Array:
    require(sequence, "the sequence is empty")
    axis = checked_axis(axis, sequence[0].ndim + new_axis)
    others = {(x.ndim, x.shape if new_axis else x.shape[:axis] + x.shape[axis + 1 :]) for x in sequence}
    rule = "the tensors must have one shape" if new_axis else "the tensors may differ only along the axis"
    require(len(others) == 1, rule, shapes=[list(x.shape) for x in sequence], axis=axis)
    return np.stack(sequence, axis) if new_axis else np.concatenate(sequence, axis)


def _split_type(x: PartialType, split: PartialType | None = None, **attributes: object) -> PartialType:
    _tensors(split)
    return _sequence_of(x)


@_eager("SplitToSequence", _split_type)
def split_to_sequence(x: Array, split: Array | None = None, *, axis: int = 0, keepdims: bool = True) -> list[Array]:
    axis = checked_axis(axis, x.ndim, shape=list(x.shape))
    length = x.shape[axis]
    if split is None or split.ndim == 0:
        size = 1 if split is None else split.item()
        require(size > 0, "a scalar split must be positive", split=size)
        ends = [*range(size, length + size, size)]
    else:
        fits = split.ndim == 1 and (split >= 0).all() and sum(split.tolist()) == length
        require(fits, f"split must be lengths that add up to {length}", split=split.tolist())
        ends = split.cumsum().tolist()
    parts = np.split(x, ends, axis)[:-1]
    return parts if keepdims or split is not None else [part.squeeze(axis) for part in parts]


def _map_types(first: PartialType, *others: PartialType, body: Subgraph) -> list[PartialType]:
    return list(map(_sequence_of, body(_element(first), *(_element(x) if x.containers else x for x in others))))


@dialect.operator("SequenceMap", outputs=None, eager=True, infer=_map_types)
def sequence_map(sequence: list[Array], *others: Any, body: Subgraph) -> tuple[list[Array], ...]:
    columns = [x if isinstance(x, list) else [x] * len(sequence) for x in (sequence, *others)]
    lengths = list(map(len, columns))
    require(len(set(lengths)) == 1, "the sequences must have one length", lengths=lengths)
    rows = [body(*arguments) for arguments in zip(*columns, strict=True)]
    return tuple([row[column] for row in rows] for column in range(len(body.graph.outputs)))


def _optional_type(x: PartialType | None = None, *, type: PartialType | None = None) -> PartialType:
    inner = x or type
    require(isinstance(inner, PartialType), "either an input or the attribute 'type' must be given")
    assert inner is not None
    return inner._replace(containers=("optional", *inner.containers))


def _contents(x: PartialType) -> PartialType:
    return x._replace(containers=tuple(kind for kind in x.containers if kind != "optional"))


@_eager("Optional", _optional_type)
def optional(x: Any = None, *, type: PartialType | None = None) -> Any:
    return x


@_eager("OptionalHasElement", lambda x=None: PartialType(dtypes.bool_, ()))
def optional_has_element(x: Any = None) -> Array:
    return np.array(x is not None)


@_eager("OptionalGetElement", _contents)
def optional_get_element(x: Any) -> Any:
    require(x is not None, "the optional is empty")
    return x


@dialect.operator("Identity", since=14, infer=lambda x: [x])
def identity(x: Any) -> Any:
    return x
