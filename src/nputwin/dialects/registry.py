"""Finding the definition of a node."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from importlib import import_module

from nputwin.dialects import custom
from nputwin.dialects.operator import Call, Dialect, Operator, Subgraph
from nputwin.errors import Error, Unsupported
from nputwin.formats.dtypes import Array
from nputwin.graph.core import Value
from nputwin.graph.source import SourceGraph, SourceNode
from nputwin.graph.types import TensorType

_MODULES = {
    "": ("onnx", "ascend"),
    "ai.onnx.preview": ("preview",),
    "com.microsoft": ("microsoft",),
    "mmcv": ("openmmlab",),
    "mmdeploy": ("openmmlab",),
    "npu": ("ascend",),
    "tosa": ("tosa",),
    "tflite": ("tflite",),
    "mindspore": ("mindspore",),
    "nnrt": ("nnrt",),
    "sip": ("sip",),
}
"""The dialects that serve each domain, in the order in which they are asked."""

_OUT_OF_SCOPE = ("ai.onnx.ml", "ai.onnx.training", "ai.onnx.preview.training")
# The weights of these operators are reordered for one processor's vectors, and the file does not say which.
_FOR_ONE_PROCESSOR = ("com.microsoft.nchwc", "com.ms.internal.nhwc")


@cache
def _load(module: str) -> Dialect:
    return import_module(f"nputwin.dialects.{module}").dialect


def all_dialects() -> Iterator[Dialect]:
    yield from map(_load, dict.fromkeys(module for modules in _MODULES.values() for module in modules))
    yield from custom.DIALECTS.values()


def find(node: SourceNode) -> Operator | None:
    """A user's definition comes first, so that it keeps its meaning when a later release adds the same name."""
    if node.domain in custom.DIALECTS and (operator := custom.DIALECTS[node.domain].find(node)):
        return operator
    for module in _MODULES.get(node.domain, ()):
        if operator := _load(module).find(node):
            return operator
    return None


def bind(node: SourceNode, operator: Operator) -> Call:
    try:
        attributes = operator.bind(node)
        for name, graph in node.subgraphs.items():
            attributes[name] = bind_graph(graph)
        return Call(node, operator, attributes)
    except Error as error:
        raise error._at(str(node)) from None


def constant_values(arrays: Mapping[str, Array]) -> dict[str, Value]:
    return {name: Value(TensorType.of(array), data=array) for name, array in arrays.items()}


def bind_graph(graph: SourceGraph) -> Subgraph:
    return Subgraph(graph, resolve(graph.nodes_for(graph.outputs)), constant_values(graph.constants))


def with_nested(nodes: Sequence[SourceNode]) -> Iterator[SourceNode]:
    for node in nodes:
        yield node
        for graph in node.subgraphs.values():
            yield from with_nested(graph.nodes_for(graph.outputs))


def unregistered(nodes: Sequence[SourceNode]) -> list[str]:
    """A line for each operator among these nodes that has no definition."""
    missing: dict[str, list[SourceNode]] = {}
    for node in with_nested(nodes):
        if find(node) is None:
            missing.setdefault(f"{node.domain or 'ai.onnx'}::{node.op_type}", []).append(node)
    lines = [
        f"{name} is {'out of scope' if first.domain in _OUT_OF_SCOPE else 'not registered'}"
        + f" (version {first.version}; node {first.label!r}"
        + (f" and {len(others)} more)" if others else ")")
        for name, (first, *others) in missing.items()
    ]
    if any(first.domain in _FOR_ONE_PROCESSOR for first, *_ in missing.values()):
        lines[-1] += "; ONNX Runtime laid this model out for one processor, so save it again with ORT_ENABLE_EXTENDED"
    return lines


def resolve(nodes: Sequence[SourceNode]) -> list[Call]:
    """Bind every node, or name every operator that is missing."""
    operators = [operator for operator in map(find, nodes) if operator is not None]
    if len(operators) < len(nodes):
        raise Unsupported("\n  ".join(unregistered(nodes)))
    return list(map(bind, nodes, operators))
