"""Where each value would lie in memory, with copies added wherever strides cannot express a view."""

from typing import NamedTuple

from nputwin.graph.core import Graph, Node, Value
from nputwin.kernels.group import Access
from nputwin.ops.core import CORE, make_node
from nputwin.planner.indexing import dense, layout_of_view


class Layouts(NamedTuple):
    graph: Graph
    of_views: dict[Value, Access]
    output_buffers: list[Value]
    """For each output, a value that a kernel writes and that has the same elements in the same order."""

    def of(self, value: Value) -> Access:
        return self.of_views.get(value) or dense(value)


def lay_out(graph: Graph) -> Layouts:
    """The graph gains its copies in place."""
    nodes, of_views, copies = list[Node](), dict[Value, Access](), dict[Value, Value]()

    def read_a_copy(node: Node) -> None:
        x, *others = node.inputs
        if x not in copies:
            nodes.append(make_node("copy", [x], {}, node.source))
            copies[x] = nodes[-1].output
        node.inputs = (copies[x], *others)

    for node in graph.nodes:
        if CORE[node.op].kind == "view":
            if (layout := layout_of_view(node, of_views.get(node.inputs[0]) or dense(node.inputs[0]))) is None:
                read_a_copy(node)
                layout = layout_of_view(node, dense(node.inputs[0]))
            assert layout is not None
            of_views[node.output] = layout
        elif node.op == "convolution" and node.inputs[0] in of_views and of_views[node.inputs[0]].strides[-1] != 1:
            read_a_copy(node)  # its kernels take channels as vectors
        nodes.append(node)
    graph.nodes = nodes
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
