"""The type of every value before any run, found by lowering with symbolic extents."""

import itertools
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence

from nputwin.dialects.lowering import as_error, lower
from nputwin.dialects.registry import Call
from nputwin.errors import Error, InvalidModel
from nputwin.graph.core import Value
from nputwin.graph.dims import Assumptions, Dim, Undecided, symbol
from nputwin.graph.types import PartialType, TensorType
from nputwin.ops.checks import RuleBroken
from nputwin.ops.trace import Trace

_UNNAMED = "\0"
"""Starts the name of an extent that the file leaves unnamed."""

_PROBED_RANKS = range(9)


def infer_types(
    calls: Sequence[Call], inputs: Mapping[str, PartialType], constants: Mapping[str, Value]
) -> dict[str, PartialType]:
    """Raise `InvalidModel` for a rule that no input could satisfy. Whatever only a run can tell stays unknown."""
    unnamed = (symbol(f"{_UNNAMED}{number}") for number in itertools.count())
    values = {name: value for name, value in constants.items() if name not in inputs}
    types = {name: PartialType(*value.type) for name, value in values.items()} | dict(inputs)
    for name, (dtype, shape) in inputs.items():
        if dtype is not None and shape is not None:
            values[name] = Value(TensorType(dtype, tuple(next(unnamed) if dim is None else dim for dim in shape)))

    with Trace(Assumptions()).active():
        for call in calls:
            try:
                types.update(_infer(call, values, types, unnamed))
            except RuleBroken as broken:
                raise as_error(broken, InvalidModel, call, values) from broken.__cause__
            except Error as error:
                raise error._at(str(call.node)) from None
    return types


def _infer(
    call: Call, values: dict[str, Value], types: Mapping[str, PartialType], unnamed: Iterator[Dim]
) -> dict[str, PartialType]:
    node = call.node
    unranked = {name: types.get(name, PartialType()).dtype for name in node.inputs if name and name not in values}
    try:
        if not call.operator.eager and not unranked:
            values.update(results := lower(call, values))
            return {name: PartialType(x.dtype, tuple(map(_shown, x.shape))) for name, x in results.items()}
        if not call.operator.eager and all(unranked.values()):
            return _probe(call, values, unranked, unnamed)
    except Undecided:
        pass
    known = call.operator.dialect.check_dtypes(node, [types.get(name, PartialType()).dtype for name in node.inputs])
    return {name: PartialType(dtype) for name, dtype in zip(node.outputs, known, strict=True)}


def _probe(
    call: Call, values: dict[str, Value], unranked: Mapping[str, object], unnamed: Iterator[Dim]
) -> dict[str, PartialType]:
    """Element types do not depend on rank, so any rank that the operator accepts reveals them.

    A rule that fails alike at every rank, and concerns no tensor's shape, is the model's error.
    """
    failures = []
    for rank in _PROBED_RANKS:
        shapes = (tuple(itertools.islice(unnamed, rank)) for _ in unranked)
        guesses = {name: Value(TensorType(dtype, next(shapes))) for name, dtype in unranked.items()}  # type: ignore[arg-type]
        try:
            return {name: PartialType(x.dtype) for name, x in lower(call, ChainMap(guesses, values)).items()}
        except RuleBroken as broken:
            failures.append(broken)
    if len({(broken.rule, repr(broken.values)) for broken in failures}) == 1 and failures[0].values:
        raise failures[0]
    raise Undecided


def _shown(dim: Dim) -> "Dim | None":
    return None if _UNNAMED in str(dim) else dim
