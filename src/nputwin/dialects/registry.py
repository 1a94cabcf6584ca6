"""Finding the definition of a node."""

from collections.abc import Iterator, Sequence
from importlib import import_module
from typing import Any, NamedTuple

from nputwin.dialects import custom
from nputwin.dialects.operator import Dialect, Operator
from nputwin.errors import Error, Unsupported
from nputwin.graph.source import SourceNode

_MODULES = {
    "": ("onnx", "ascend"),
    "com.microsoft": ("microsoft",),
    "npu": ("ascend",),
    "tosa": ("tosa",),
    "nnrt": ("nnrt",),
    "sip": ("sip",),
}
"""The dialects that serve each domain, in the order in which they are asked."""


class Call(NamedTuple):
    """A node with its definition and its checked attributes."""

    node: SourceNode
    operator: Operator
    attributes: dict[str, Any]


def _load(module: str) -> Dialect:
    return import_module(f"nputwin.dialects.{module}").dialect


def all_dialects() -> Iterator[Dialect]:
    yield from map(_load, dict.fromkeys(module for modules in _MODULES.values() for module in modules))
    yield from custom.DIALECTS.values()


def find(node: SourceNode) -> Operator | None:
    """A user's definition comes first, so that it keeps its meaning when a later release adds the same name."""
    if node.domain in custom.DIALECTS and (operator := custom.DIALECTS[node.domain].find(node)):
        return operator
    return next(filter(None, (_load(module).find(node) for module in _MODULES.get(node.domain, ()))), None)


def bind(node: SourceNode, operator: Operator) -> Call:
    try:
        return Call(node, operator, operator.bind(node))
    except Error as error:
        raise error._at(str(node)) from None


def unregistered(nodes: Sequence[SourceNode]) -> list[str]:
    """A line for each operator among these nodes that has no definition."""
    missing: dict[str, list[SourceNode]] = {}
    for node in nodes:
        if find(node) is None:
            missing.setdefault(f"{node.domain or 'ai.onnx'}::{node.op_type}", []).append(node)
    return [
        f"{name} is not registered (version {first.version}; node {first.label!r}"
        + (f" and {len(others)} more)" if others else ")")
        for name, (first, *others) in missing.items()
    ]


def resolve(nodes: Sequence[SourceNode]) -> list[Call]:
    """Bind every node, or name every operator that is missing."""
    operators = [operator for operator in map(find, nodes) if operator is not None]
    if len(operators) < len(nodes):
        raise Unsupported("\n  ".join(unregistered(nodes)))
    return list(map(bind, nodes, operators))
