"""The core graph: core operators over fully typed values, in an order that can be run."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from nputwin.formats.dtypes import Array, DType
from nputwin.graph.dims import Expression
from nputwin.graph.source import SourceNode
from nputwin.graph.types import TensorType


class Value:
    """A tensor: a node's output, a constant (it has `data`, or a function that makes it), or else an input.

    A graph owns its nodes, and a value does not keep its producer alive. So graphs hold no reference cycles, and
    weights are freed as soon as their session is.
    """

    __slots__ = ("__weakref__", "_producer", "_stored", "dtype", "is_constant", "shape", "type")

    def __init__(
        self, type: TensorType, producer: Node | None = None, data: Array | Callable[[], Array] | None = None
    ) -> None:
        self.type, (self.dtype, self.shape) = type, type
        self._stored, self.is_constant = data, data is not None
        self._producer = None if producer is None else weakref.ref(producer)

    @property
    def producer(self) -> Node | None:
        return None if self._producer is None else self._producer()

    @property
    def data(self) -> Array | None:
        """A constant that is made on demand, or was released and is wanted after all, is then kept."""
        if callable(stored := self._stored):
            self._stored = stored = stored().reshape(tuple(map(int, self.shape)))
        return stored

    def release(self, rebuild: Callable[[], Array]) -> None:
        """Stop holding the elements, since `rebuild` can give them in order."""
        self._stored = rebuild

    def __repr__(self) -> str:
        return str(self.type)


class Node:
    """An attribute may be a `Graph`: the body of a composite, which reads only its own inputs and constants."""

    __slots__ = ("__weakref__", "attributes", "body", "inputs", "op", "output", "outputs", "source")

    def __init__(
        self,
        op: str,
        inputs: tuple[Value, ...],
        attributes: dict[str, Any],
        source: SourceNode | None,
        types: list[TensorType],
    ) -> None:
        self.op, self.inputs, self.attributes, self.source = op, inputs, attributes, source
        self.outputs = (Value(types[0], self),) if len(types) == 1 else tuple([Value(x, self) for x in types])
        self.output, self.body = self.outputs[0], attributes.get("body")


@dataclass(eq=False)
class Graph:
    inputs: list[Value] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    outputs: list[Value] = field(default_factory=list)

    def __str__(self) -> str:
        names: dict[Value, str] = {}

        def listed(values: tuple[Value, ...] | list[Value]) -> str:
            return ", ".join(names.setdefault(value, f"%{len(names)}") for value in values)

        lines = [f"graph({listed(self.inputs)}):"]
        for node in self.nodes:
            operands = listed(node.inputs)
            attributes = "".join(f", {name}={value}" for name, value in node.attributes.items())
            lines.append(f"  {listed(node.outputs)}: {node.output} = {node.op}({operands}{attributes})")
        return "\n".join([*lines, f"  return {listed(self.outputs)}"])


def live_nodes(graph: Graph) -> list[Node]:
    """The nodes that the outputs depend on, in order."""
    needed, nodes = set(graph.outputs), []
    for node in reversed(graph.nodes):
        if not needed.isdisjoint(node.outputs):
            nodes.append(node)
            needed.update(node.inputs)
    return nodes[::-1]


def exact_key(item: Any) -> Any:
    """A key for attributes that is equal only if they mean the same.

    Neither `==` nor `repr` will do: the first joins 0.0 with -0.0, and the second an axis named "a + b" with a sum.
    """
    kind = type(item)
    if kind is int or kind is str or kind is DType:
        return item
    if kind is tuple or kind is list:
        return (*[x if type(x) is int else exact_key(x) for x in item],)
    if kind is dict:
        return (*[(name, exact_key(value)) for name, value in item.items()],)
    return kind, item.hex() if isinstance(item, float) else item.key if kind is Expression else item


def structure_key(graph: Graph) -> object:
    """A key that is equal only for graphs that compute the same. It holds the elements of their constants."""
    numbers = {value: number for number, value in enumerate(graph.inputs)}

    def operand(value: Value) -> object:
        if value in numbers or value.data is None:
            return numbers.setdefault(value, len(numbers))
        return value.dtype, value.shape, value.data.tobytes()

    steps = []
    for node in graph.nodes:
        types = [(x.dtype, exact_key(x.shape), operand(x)) for x in node.outputs]
        steps.append((node.op, exact_key(node.attributes), *map(operand, node.inputs), *types))
    return *steps, *map(operand, graph.outputs)
