"""Calling one operator as a function, for the front doors that mirror a vendor's library."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from nputwin.errors import InvalidInput, InvalidModel
from nputwin.formats.dtypes import Array
from nputwin.graph.core import exact_key
from nputwin.graph.source import SourceGraph, SourceNode
from nputwin.graph.types import PartialType
from nputwin.runtime.cache import Cache
from nputwin.runtime.engine import Engine
from nputwin.runtime.runner import Runner, make_engine

_runners = Cache[object, Runner]()


def call_operator(
    caller: str, domain: str, op_type: str, inputs: dict[str, Array | None], outputs: int, **attributes: Any
) -> list[Array]:
    """Run on all processors. `inputs` are in the operator's order, under the names that the caller's user knows."""
    arrays = {name: array for name, array in inputs.items() if array is not None}
    runner = runner_for(
        caller, domain, op_type, [name if name in arrays else "" for name in inputs], outputs, attributes
    )
    return runner.fast_path(tuple(runner.graph.outputs), arrays)([*arrays.values()])


@cache
def _engine() -> Engine:
    return make_engine("compiled", None)


def runner_for(
    caller: str, domain: str, op_type: str, inputs: Sequence[str], count: int, attributes: dict[str, Any]
) -> Runner:
    """For one node with `count` outputs. An input that is left out has no name."""
    if runner := _runners.get(key := (caller, domain, op_type, count, exact_key(attributes), *inputs)):
        return runner
    outputs, unknown = tuple(f"output {number}" for number in range(count)), PartialType()
    node = SourceNode(domain, op_type, tuple(inputs), outputs, dict(attributes), caller)
    graph = SourceGraph(dict.fromkeys(filter(None, inputs), unknown), dict.fromkeys(outputs, unknown), [node])
    try:
        return _runners.add(key, Runner(graph, _engine()))
    except InvalidModel as error:  # here the attributes are the caller's arguments
        raise InvalidInput(str(error)) from None
