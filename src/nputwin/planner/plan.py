"""A plan: the steps of one core graph, with extents still symbolic."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from nputwin.errors import Unsupported
from nputwin.graph.core import Graph, Node, Value
from nputwin.kernels.family import Family, Launch, Machine
from nputwin.kernels.group import Access, Group
from nputwin.ops.core import CORE
from nputwin.planner.buffers import Arena, place_buffers
from nputwin.planner.fusion import Uncompiled, fuse
from nputwin.planner.layouts import lay_out
from nputwin.planner.terms import group_of


class KernelStep(NamedTuple):
    family: str
    launch: Launch
    group: Group

    @property
    def nodes(self) -> tuple[Node, ...]:
        return self.group.nodes

    def buffers(self) -> list[Value]:
        return [word for word in self.launch.tiling.words if isinstance(word, Value)]


class NumPyStep(NamedTuple):
    node: Node
    operands: tuple[Access, ...]
    reason: str

    @property
    def nodes(self) -> tuple[Node, ...]:
        return (self.node,)

    def buffers(self) -> list[Value]:
        return [*(access.buffer for access in self.operands if access.buffer is not None), *self.node.outputs]


class Plan(NamedTuple):
    graph: Graph
    output_buffers: list[Value]
    steps: list[KernelStep | NumPyStep]
    arena: Arena


def make_plan(graph: Graph, families: Sequence[Family], anchors: Mapping[str, bool], machine: Machine) -> Plan:
    layouts = lay_out(graph)
    steps: list[KernelStep | NumPyStep] = []
    for step in fuse(layouts, anchors):
        if isinstance(step, Uncompiled):
            steps.append(NumPyStep(step.node, tuple(map(layouts.of, step.node.inputs)), step.reason))
        else:
            group = group_of(step, layouts)
            family = choose_family(group, families)
            steps += [KernelStep(family.NAME, launch, group) for launch in family.tile(group, machine)]
    arena = place_buffers([step.buffers() for step in steps], {*layouts.graph.inputs, *layouts.output_buffers})
    return Plan(layouts.graph, layouts.output_buffers, steps, arena)


def choose_family(group: Group, families: Sequence[Family]) -> Family:
    refusals = {}
    for family in families:
        if (reason := family.supports(group)) is None:
            return family
        refusals[family.NAME] = reason
    node = group.anchor.node if group.anchor else group.nodes[-1]
    reasons = "".join(f"\n  the {name} kernel refuses: {reason}" for name, reason in refusals.items())
    raise Unsupported(f"no kernel takes it{reasons}")._at(str(node.source or ""))


def source_names(nodes: Sequence[Node]) -> list[str]:
    """The user's names for the nodes that these came from."""
    # A number may be shared between many nodes, so one that only makes a number is left out if there are others.
    working = [node for node in nodes if CORE[node.op].kind != "source"] or nodes
    return list(dict.fromkeys(node.source.label for node in working if node.source is not None))
