"""The core graph: core operators over fully typed values, in an order that can be run."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from nputwin.formats.dtypes import Array, DType
from nputwin.graph.dims import Shape
from nputwin.graph.source import SourceNode
from nputwin.graph.types import TensorType


class Value:
    """A tensor: a node's output, a constant (it has `data`), or else an input."""

    __slots__ = ("__weakref__", "_stored", "producer", "type")

    def __init__(self, type: TensorType, producer: Node | None = None, data: Array | None = None) -> None:
        self.type, self.producer = type, producer
        self._stored: Array | Callable[[], Array] | None = data

    @property
    def is_constant(self) -> bool:
        return self._stored is not None

    @property
    def data(self) -> Array | None:
        """A constant that was released and is wanted after all is rebuilt, and then kept."""
        if callable(stored := self._stored):
            self._stored = stored = stored().reshape(tuple(map(int, self.shape)))
        return stored

    def release(self, rebuild: Callable[[], Array]) -> None:
        """Stop holding the elements, since `rebuild` can give them in order."""
        self._stored = rebuild

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def shape(self) -> Shape:
        return self.type.shape

    def __repr__(self) -> str:
        return str(self.type)


@dataclass(eq=False, repr=False, slots=True)
class Node:
    op: str
    inputs: tuple[Value, ...]
    attributes: dict[str, Any]
    source: SourceNode | None
    outputs: tuple[Value, ...] = ()

    @property
    def output(self) -> Value:
        return self.outputs[0]


@dataclass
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
