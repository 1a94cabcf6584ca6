"""The source graph: the user's operators under the user's names."""

import heapq
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from nputwin.errors import InvalidModel
from nputwin.formats.dtypes import Array
from nputwin.graph.types import PartialType


@dataclass(eq=False)
class SourceNode:
    """One operator of a model. An empty name among its inputs or outputs marks an absent one."""

    domain: str
    op_type: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: dict[str, Any] = field(default_factory=dict)
    name: str = ""
    version: int = 1
    module: str = field(default="", kw_only=True)
    """The path of the PyTorch module that it came from, such as `layers.0.mlp`, where the file records one."""
    ordinals: tuple[int, int] | None = field(default=None, kw_only=True)
    """If it has no name, its place among the file's unnamed nodes and among all its nodes. Tools name it by these."""

    @property
    def qualified_type(self) -> str:
        return f"{self.domain}::{self.op_type}" if self.domain else self.op_type

    @property
    def label(self) -> str:
        """The node's name, or its first output's where it has none."""
        return self.name or next(filter(None, self.outputs), "")

    @property
    def atc_name(self) -> str:
        """ATC calls a node that has no name by its type and its place among such nodes."""
        return self.name or (f"{self.op_type}_{self.ordinals[0]}" if self.ordinals else "")

    @property
    def subgraphs(self) -> dict[str, "SourceGraph"]:
        if not self.attributes:
            return {}
        return {name: value for name, value in self.attributes.items() if isinstance(value, SourceGraph)}

    @property
    def reads(self) -> list[str]:
        """The inputs that are present, and the values that its subgraphs capture."""
        names = list(filter(None, self.inputs))
        for graph in self.subgraphs.values() if self.attributes else ():
            names += graph.captures
        return names

    def variants(self) -> dict[str, "SourceNode"]:
        """The same node under each other rule of rounding that devices are known to have, by its description."""
        return {}

    def __str__(self) -> str:
        return f"node {self.label!r} ({self.qualified_type}){in_module(self.label, self.module)}"


def in_module(label: str, module: str) -> str:
    """Words to follow a node's name, unless that spells out its module already, as TorchScript's exporter makes it."""
    return f" in module {module!r}" if module and not label.startswith("/") else ""


@dataclass(eq=False)
class SourceGraph:
    """A model as read, or a node's attribute. An input that is also a constant has that constant as its default."""

    inputs: dict[str, PartialType]
    outputs: dict[str, PartialType]
    nodes: list[SourceNode]
    constants: dict[str, Array] = field(default_factory=dict)
    origin: str = ""
    """The file's name, for messages."""
    metadata: dict[str, Any] = field(default_factory=dict)
    """What the file says about itself, under its format's own names."""

    files: list[str] = field(default_factory=list, kw_only=True)
    """The other files that it was read from, relative to its own folder."""

    @cached_property
    def captures(self) -> list[str]:
        """The names that it reads from the graphs around it."""
        own = {*self.inputs, *self.constants, *(name for node in self.nodes for name in node.outputs)}
        read = dict.fromkeys([*(name for node in self.nodes for name in node.reads), *self.outputs])
        return [name for name in read if name not in own]

    def sort(self, outer: Iterable[str] = ()) -> None:
        """Put each node after those it reads from, moving as little as possible. Refuse a graph with no such order."""
        given = self.inputs.keys() | self.constants.keys() | set(outer)
        writers: dict[str, int] = {}
        for position, node in enumerate(self.nodes):
            for name in filter(None, node.outputs):
                if name in writers or name in given:
                    raise InvalidModel(f"{node}: writes {name!r}, which already has a value")
                writers[name] = position
        for name in self.outputs:
            if name not in writers and name not in given:
                raise InvalidModel(f"nothing writes the output {name!r}")

        readers: list[list[int]] = [[] for _ in self.nodes]
        waiting = [0] * len(self.nodes)
        for position, node in enumerate(self.nodes):
            for graph in node.subgraphs.values():
                try:
                    graph.sort(graph.captures)
                except InvalidModel as error:
                    raise error._at(str(node)) from None
            for name in node.reads:
                if name in writers:
                    readers[writers[name]].append(position)
                    waiting[position] += 1
                elif name not in given:
                    raise InvalidModel(f"{node}: reads {name!r}, which nothing writes")

        ready = [position for position, count in enumerate(waiting) if not count]
        ordered = []
        while ready:
            position = heapq.heappop(ready)
            ordered.append(self.nodes[position])
            for reader in readers[position]:
                waiting[reader] -= 1
                if not waiting[reader]:
                    heapq.heappush(ready, reader)
        if len(ordered) < len(self.nodes):
            raise InvalidModel(f"{self._node_on_a_cycle(writers, waiting)}: is on a cycle, so it needs its own result")
        self.nodes = ordered

    def _node_on_a_cycle(self, writers: dict[str, int], waiting: list[int]) -> SourceNode:
        position = next(position for position, count in enumerate(waiting) if count)
        seen = set()
        while position not in seen:
            seen.add(position)
            sources = (writers[name] for name in self.nodes[position].reads if name in writers)
            position = next(source for source in sources if waiting[source])
        return self.nodes[position]

    def nodes_for(self, outputs: Iterable[str]) -> list[SourceNode]:
        """The nodes that these outputs need, in order."""
        needed, nodes = set(outputs), []
        for node in reversed(self.nodes):
            if not needed.isdisjoint(node.outputs):
                nodes.append(node)
                needed.update(node.reads)
        return nodes[::-1]
