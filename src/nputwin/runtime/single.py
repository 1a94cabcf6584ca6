"""Calling one operator as a function, for the front doors that mirror a vendor's library."""

from functools import cache, lru_cache
from typing import Any

from nputwin.errors import InvalidInput, InvalidModel
from nputwin.formats.dtypes import Array
from nputwin.graph.source import SourceGraph, SourceNode
from nputwin.graph.types import PartialType
from nputwin.runtime.engine import Engine
from nputwin.runtime.runner import Runner, make_engine
from nputwin.runtime.shortcuts import Shortcuts

_shortcuts = Shortcuts()


def call_operator(
    caller: str, domain: str, op_type: str, inputs: dict[str, Array | None], outputs: int, **attributes: Any
) -> list[Array]:
    """Run on all processors. `inputs` are in the operator's order, under the names that the caller's user knows."""
    arrays = {name: array for name, array in inputs.items() if array is not None}
    names = tuple([name if name in arrays else "" for name in inputs])
    runner = runner_for(caller, domain, op_type, names, outputs, tuple(attributes.items()))
    given, wanted = list(arrays.values()), tuple(runner.graph.outputs)
    if shortcut := _shortcuts.get(key := _shortcuts.key(given, runner)):
        return shortcut(given)
    results = runner.run(wanted, arrays)
    _shortcuts.add(key, runner.shortcut(wanted, arrays))
    return results


@cache
def _engine() -> Engine:
    return make_engine("compiled", None)


@lru_cache(maxsize=256)
def runner_for(
    caller: str, domain: str, op_type: str, inputs: tuple[str, ...], count: int, attributes: tuple[tuple[str, Any], ...]
) -> Runner:
    """For one node with `count` outputs. An input that is left out has no name."""
    outputs = tuple(f"output {number}" for number in range(count))
    node = SourceNode(domain, op_type, inputs, outputs, dict(attributes), caller)
    unknown = PartialType()
    graph = SourceGraph(dict.fromkeys(filter(None, inputs), unknown), dict.fromkeys(outputs, unknown), [node])
    try:
        return Runner(graph, _engine())
    except InvalidModel as error:  # here the attributes are the caller's arguments
        raise InvalidInput(str(error)) from None
