"""The one traversal that passes share."""

from collections.abc import Callable, Sequence

from nputwin.formats.dtypes import DType
from nputwin.graph.core import Graph, Node, Value
from nputwin.graph.dims import Assumptions
from nputwin.ops.core import CORE, make_node
from nputwin.ops.tensor import Tensor
from nputwin.ops.trace import Trace


class Rewriter:
    """Builds a new graph while an old one is walked. The old graph is left as it was."""

    def __init__(self, old: Graph, leaf: Callable[[Value], Value] = lambda value: value) -> None:
        self._old, self._leaf = old, leaf
        self._new: dict[Value, Value] = {}
        self._nodes: list[Node] = []

    def add(self, op: str, inputs: Sequence[Value], like: Node, **attributes: object) -> tuple[Value, ...]:
        """Add a node that stands for the same source node as `like`."""
        self._nodes.append(make_node(op, inputs, attributes, like.source))
        return self._nodes[-1].outputs

    def keep(self, node: Node, inputs: Sequence[Value]) -> tuple[Value, ...]:
        """The same node on these operands. Nodes never change, so graphs may share one."""
        if tuple(inputs) != node.inputs:
            if [x.type for x in inputs] != [x.type for x in node.inputs]:
                return self.add(node.op, inputs, node, **node.attributes)
            old, node = node, Node(node.op, tuple(inputs), node.attributes, node.source)
            node.outputs = tuple([Value(x.type, node) for x in old.outputs])
        self._nodes.append(node)
        return node.outputs

    def cast(self, value: Value, dtype: DType, like: Node, **options: object) -> Value:
        if value.dtype is dtype:
            return value
        options = {"rounding": None, "saturate": False, "quantises": False, **options}
        return self.add("cast", [value], like, **{**options, "source": value.dtype, "target": dtype})[0]

    def traced(self, like: Node, formula: Callable[[], Tensor]) -> list[Value]:
        """Add what a formula in the language of lowerings computes from values of the new graph."""
        trace, copies = Trace(Assumptions()), dict[Value, Value]()
        with trace.active():
            result = formula().value
        for step in trace.graph.nodes:
            operands = [copies.get(value, value) for value in step.inputs]
            (copies[step.output],) = self.add(step.op, operands, like, **step.attributes)
        return [copies.get(result, result)]

    def run(self, rule: Callable[[Node, list[Value]], Sequence[Value]]) -> Graph:
        """`rule` gets each old node with its new operands, and returns the values that replace its outputs."""
        for node in live_nodes(self._old):
            self._new.update(zip(node.outputs, rule(node, list(map(self.renamed, node.inputs))), strict=True))
        graph = Graph(list(map(self.renamed, self._old.inputs)), self._nodes, [])
        graph.outputs = list(map(self.renamed, self._old.outputs))
        graph.nodes = live_nodes(graph)
        return graph

    def renamed(self, value: Value) -> Value:
        return self._new.get(value) or self._new.setdefault(value, self._leaf(value))


def beneath_views(value: Value) -> Value:
    while value.producer is not None and CORE[value.producer.op].kind == "view":
        value = value.producer.inputs[0]
    return value


def live_nodes(graph: Graph) -> list[Node]:
    """The nodes that the outputs depend on, in order."""
    needed, nodes = set(graph.outputs), []
    for node in reversed(graph.nodes):
        if not needed.isdisjoint(node.outputs):
            nodes.append(node)
            needed.update(node.inputs)
    return nodes[::-1]
