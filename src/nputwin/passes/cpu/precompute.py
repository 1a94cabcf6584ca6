"""Computing once what look-ups make of constants, such as resized position embeddings or a table of biases."""

from collections.abc import Callable, MutableMapping

from nputwin.formats.dtypes import Array
from nputwin.graph.core import Graph, Node, Value, exact_key, live_nodes
from nputwin.lang.tensor import Tensor
from nputwin.ops.core import CORE, beneath_views, copy_graph
from nputwin.ops.scaled import ScaledWeights
from nputwin.passes.driver import apply_rules, rule
from nputwin.passes.patterns import Op

_LARGEST = 1 << 21
"""Elements of a result that is kept."""


def precompute_look_ups(graph: Graph, folded: MutableMapping[object, Value], compute: Callable[[Graph], Array]) -> None:
    """`compute` runs the kernels that every run would have run, so no bit changes."""
    if not any(node.op == "gather" for node in graph.nodes):
        return
    has_look_up: dict[Value, bool] = {}
    makers, ends = list[Node](), set[Value]()
    for node in graph.nodes:
        is_fixed = all(x in has_look_up or (x.is_constant and not isinstance(x, ScaledWeights)) for x in node.inputs)
        is_plain = CORE[node.op].kind != "composite" and node.op not in ("call", "extents", "check", "matmul")
        numbers = (*node.output.shape, *node.attributes.get("starts", ()))
        if is_fixed and is_plain and all(isinstance(n, int) for n in numbers) and node.output.type.size <= _LARGEST:
            has_look_up[node.output] = node.op == "gather" or any(map(has_look_up.get, node.inputs))
            makers.append(node)
        else:
            ends.update(beneath_views(x) for x in node.inputs if has_look_up.get(x))
    values = {}
    for end in (x for x in ends if x.producer is not None):
        nodes = live_nodes(Graph([], makers, [end]))
        numbers_of = {node.output: number for number, node in enumerate(nodes)}
        key = tuple((x.op, exact_key(x.attributes), *(numbers_of.get(y, y) for y in x.inputs)) for x in nodes)
        values[end] = folded[key] = folded.get(key) or Value(
            end.type, data=compute(copy_graph(Graph([], nodes, [end])))
        )

    @rule(Op([x.producer.op for x in values if x.producer]))
    def kept(node: Node) -> Tensor | None:
        return Tensor(values[node.output]) if node.output in values else None

    apply_rules(graph, [kept] * bool(values))
