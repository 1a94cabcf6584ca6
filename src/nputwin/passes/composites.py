"""Making composites of written-out attention, and inlining those that no kernel takes whole."""

from collections import Counter
from collections.abc import Callable

from nputwin.graph.core import Graph, Node
from nputwin.lang.composites import BODIES
from nputwin.lang.tensor import Tensor
from nputwin.library import attention, conv, pooling, quantise  # noqa: F401 (they fill BODIES)
from nputwin.passes.driver import apply_rules, rule
from nputwin.passes.patterns import Op


@rule(Op(list(BODIES)))
def inline_composites(node: Node, takes_whole: Callable[[Node], bool] | None) -> Tensor | None:
    return None if takes_whole and takes_whole(node) else BODIES[node.op](*map(Tensor, node.inputs), **node.attributes)


def outline_attention(graph: Graph) -> None:
    """Exporters write attention as its steps. Those whose scores nothing else reads become the composite."""
    if not any(node.op == "matmul" for node in graph.nodes):
        return
    readers = Counter([*graph.outputs, *(x for node in graph.nodes for x in node.inputs)])

    @rule(Op("matmul"))
    def written_out_attention(node: Node) -> Tensor | None:
        steps = attention.steps_of_attention(Tensor(node.output)) if node.output in readers else []
        inside = Counter(x for step in steps for x in step.inputs)
        is_private = steps and all(inside[step.output] == readers[step.output] for step in steps[:-1])
        return attention.as_composite(steps) if is_private else None

    apply_rules(graph, [written_out_attention])
