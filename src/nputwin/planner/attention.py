"""Attention's body is fused like any other nodes. Its three groups then run as one step, if the kernel takes them."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from nputwin.graph.core import Graph, Node, Value
from nputwin.kernels.group import Group
from nputwin.ops.core import copy_nodes


class Inlined(NamedTuple):
    """An attention's two matmuls, once its body has taken its place."""

    scores: Node
    values: Node
    key_counts: Value | None


def inline_attention(graph: Graph) -> list[Inlined]:
    nodes, found, renamed = list[Node](), list[Inlined](), dict[Value, Value]()
    for node in graph.nodes:
        if renamed:
            node.inputs = tuple([renamed.get(x, x) for x in node.inputs])
        if node.op != "attention" or node.body is None:
            nodes.append(node)
            continue
        inner = dict(zip(node.body.inputs, node.inputs, strict=False))
        nodes += (steps := copy_nodes(node.body.nodes, inner))
        renamed[node.output] = inner.get(node.body.outputs[0], node.body.outputs[0])
        if len(matmuls := [step for step in steps if step.op == "matmul"]) == 2:  # an empty one has been simplified
            found.append(
                Inlined(matmuls[0], matmuls[1], node.inputs[-1] if node.attributes["has_key_counts"] else None)
            )
    graph.nodes, graph.outputs = nodes, [renamed.get(x, x) for x in graph.outputs]
    return found


def groups_of_attention(
    inlined: Sequence[Inlined], groups: Sequence[Group], used_elsewhere: Collection[Value]
) -> Iterator[tuple[Inlined, list[Group]]]:
    """Those that became a matmul, one group and a matmul, each of which hands its results to the next alone."""
    readers: dict[Value | None, set[int]] = defaultdict(set)
    anchored = {group.anchor.node: number for number, group in enumerate(groups) if group.anchor}
    for number, group in enumerate(groups if inlined else ()):
        for access in (*(term.access for term in group.terms), *(group.anchor.operands if group.anchor else ())):
            readers[access and access.buffer].add(number)

    def only_reader(number: int | None) -> int | None:
        buffers = [] if number is None else [place.buffer for _, place in groups[number].stores]
        found = set[int]().union(*(readers[buffer] for buffer in buffers))
        return found.pop() if len(found) == 1 and not any(buffer in used_elsewhere for buffer in buffers) else None

    for each in inlined:
        first, last = anchored.get(each.scores), anchored.get(each.values)
        if first is not None and last is not None and (middle := only_reader(first)) and only_reader(middle) == last:
            yield each, [groups[first], groups[middle], groups[last]]
