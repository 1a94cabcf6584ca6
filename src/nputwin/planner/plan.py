"""A plan: the steps of one core graph, with extents still symbolic."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from nputwin.errors import Unsupported
from nputwin.graph.core import Graph, Node, Value
from nputwin.jit.compiler import Routine
from nputwin.kernels import attention
from nputwin.kernels.family import Callee, Family, Kernels, Launch, Machine
from nputwin.kernels.group import Access, Group
from nputwin.ops.core import CORE
from nputwin.planner.attention import groups_of_attention, inline_attention
from nputwin.planner.buffers import Arena, place_buffers
from nputwin.planner.fusion import Uncompiled, fuse
from nputwin.planner.layouts import lay_out
from nputwin.planner.repeats import Repeats
from nputwin.planner.terms import group_of


class KernelStep(NamedTuple):
    family: str
    launch: Launch
    groups: Sequence[Group]

    @property
    def nodes(self) -> tuple[Node, ...]:
        return tuple(node for group in self.groups for node in group.nodes)

    @property
    def results(self) -> Sequence[Value]:
        return [place.buffer for group in self.groups[-1:] for _, place in group.stores if place.buffer is not None]

    def buffers(self) -> list[Value]:
        return [word for word in self.launch.tiling.words if isinstance(word, Value)]


class NumPyStep(NamedTuple):
    node: Node
    operands: tuple[Access, ...]
    reason: str

    @property
    def nodes(self) -> tuple[Node, ...]:
        return (self.node,)

    @property
    def results(self) -> Sequence[Value]:
        return self.node.outputs

    def buffers(self) -> list[Value]:
        return [*(access.buffer for access in self.operands if access.buffer is not None), *self.node.outputs]


class Plan(NamedTuple):
    graph: Graph
    output_buffers: list[Value]
    steps: list[KernelStep | NumPyStep]
    arena: Arena


def make_plan(
    graph: Graph,
    kernels: Kernels,
    machine: Machine,
    repeats: Repeats | None = None,
    on_routine: Callable[[Routine], object] = lambda routine: None,
) -> Plan:
    """The plan takes the graph over, and changes it.

    Plans for one machine may share `repeats`. `on_routine` is told of each routine as soon as it is chosen.
    """

    def told(launch: Launch) -> Launch:
        for routine in (*(x.routine for x in launch.tiling.words if isinstance(x, Callee)), launch.routine):
            on_routine(routine)
        return launch

    def tile(group: Group) -> tuple[str, list[Launch]]:
        family = choose_family(group, kernels.families)
        return family.NAME, list(map(told, family.tile(group, machine)))

    inlined, repeats = inline_attention(graph), repeats or Repeats()
    layouts = lay_out(graph)
    work = [
        NumPyStep(x.node, tuple(map(layouts.of, x.node.inputs)), x.reason)
        if isinstance(x, Uncompiled)
        else group_of(x, layouts)
        for x in fuse(layouts, kernels.anchors, {x.scores: x.key_counts for x in inlined if x.key_counts})
    ]
    elsewhere = {*layouts.output_buffers, *(b for x in work if isinstance(x, NumPyStep) for b in x.buffers())}
    steps_of: dict[int, list[KernelStep]] = {}
    for each, groups in groups_of_attention(inlined, [x for x in work if isinstance(x, Group)], elsewhere):
        if attention.supports(groups) is None:  # it runs at the last group's turn
            launch = attention.tile(groups, layouts.of(each.key_counts) if each.key_counts else None, machine)
            steps_of |= {
                id(groups[0]): [],
                id(groups[1]): [],
                id(groups[2]): [KernelStep(attention.NAME, told(launch), groups)],
            }
    steps: list[KernelStep | NumPyStep] = []
    for item in work:
        if isinstance(item, NumPyStep):
            steps.append(item)
        elif id(item) in steps_of:
            steps += steps_of[id(item)]
        else:
            name, launches = repeats.launches(item, tile)
            steps += [KernelStep(name, launch, [item]) for launch in launches]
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


def numbered_buffers(plan: Plan) -> dict[Value, int]:
    """Inputs come first, and then outputs."""
    listed = [*plan.graph.inputs, *plan.output_buffers, *(x for step in plan.steps for x in step.buffers())]
    return {buffer: number for number, buffer in enumerate(dict.fromkeys(listed))}


def updated_in_place(plan: Plan) -> list[tuple[Value, Value]]:
    """The inputs that nothing reads but a scatter whose result is an output, each with that output's buffer."""
    uses = Counter(x for step in plan.steps for x in dict.fromkeys(step.buffers()))
    scatters = {id(x.groups[0]): x.groups[0] for x in plan.steps if isinstance(x, KernelStep) and x.family == "scatter"}
    pairs = [(group.anchor.operands[0], group.stores[0][1]) for group in scatters.values() if group.anchor]
    return [
        (old.buffer, new.buffer)
        for old, new in pairs
        if old.buffer and new.buffer and old[1:] == new[1:] and old.buffer.type.size == new.buffer.type.size
        if uses[old.buffer] == 1 and old.buffer in plan.graph.inputs and new.buffer in plan.output_buffers
    ]


def source_names(nodes: Sequence[Node]) -> list[str]:
    """The user's names for the nodes that these came from."""
    # A number may be shared between many nodes, so one that only makes a number is left out if there are others.
    working = [node for node in nodes if CORE[node.op].kind != "source"] or nodes
    return list(dict.fromkeys(node.source.label for node in working if node.source is not None))
