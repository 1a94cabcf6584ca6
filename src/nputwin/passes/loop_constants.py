"""Moving constants that were only folded after the lowering into the loops that read them, where they can be packed."""

from nputwin.graph.core import Graph, Value
from nputwin.lang.composites import outline
from nputwin.ops.core import copy_nodes, is_stored


def constants_into_loops(graph: Graph) -> None:
    for node in graph.nodes:
        if node.op != "loop" or (body := node.body) is None:
            continue
        first = node.attributes["states"] + node.attributes["scanned"]
        pairs = zip(body.inputs[1 + first :], node.inputs[first:], strict=True)
        if renamed := {inner: outer for inner, outer in pairs if is_stored(outer)}:
            inputs: list[Value] = [x for x in body.inputs if x not in renamed]
            node.inputs = (*node.inputs[:first], *(x for x in node.inputs[first:] if not is_stored(x)))
            nodes = copy_nodes(body.nodes, renamed)
            body, _ = outline(nodes, [renamed.get(x, x) for x in body.outputs], inputs)
            node.attributes, node.body = {**node.attributes, "body": body}, body
        constants_into_loops(body)
