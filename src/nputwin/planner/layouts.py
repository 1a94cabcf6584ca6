"""Where each value would lie in memory, with copies added wherever strides cannot express a view."""

from collections.abc import Sequence
from typing import NamedTuple

from nputwin.graph.core import Graph, Node, Value
from nputwin.kernels.group import Access
from nputwin.ops.core import CORE, make_node
from nputwin.passes.rewrite import Rewriter
from nputwin.planner.indexing import dense, layout_of_view


class Layouts(NamedTuple):
    graph: Graph
    of_views: dict[Value, Access]
    output_buffers: list[Value]
    """For each output, a value that a kernel writes and that has the same elements in the same order."""

    def of(self, value: Value) -> Access:
        return self.of_views.get(value) or dense(value)


def lay_out(graph: Graph) -> Layouts:
    rewriter, of_views = Rewriter(graph), dict[Value, Access]()

    def rule(node: Node, inputs: list[Value]) -> Sequence[Value]:
        outputs = rewriter.keep(node, inputs)
        view = outputs[0].producer
        if view is not None and CORE[node.op].kind == "view":
            layout = layout_of_view(view, of_views.get(inputs[0]) or dense(inputs[0]))
            if layout is None:
                return rule(node, list(rewriter.add("copy", inputs, node)))
            of_views[outputs[0]] = layout
        return outputs

    graph = rewriter.run(rule)
    buffers: dict[Value, None] = {}
    for output in graph.outputs:
        buffer = output
        while buffer.producer is not None and buffer.producer.op == "reshape":
            buffer = buffer.producer.inputs[0]
        if buffer.producer is None or buffer in of_views or buffer in buffers:
            graph.nodes.append(make_node("copy", [output], {}, output.producer.source if output.producer else None))
            buffer = graph.nodes[-1].output
        buffers[buffer] = None
    return Layouts(graph, of_views, list(buffers))
