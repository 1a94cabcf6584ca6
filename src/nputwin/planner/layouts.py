"""Where each value would lie in memory, with copies added wherever strides cannot express a view."""

from typing import NamedTuple

from nputwin.graph.core import Graph, Node, Value
from nputwin.kernels.arithmetic import why_not_compiled
from nputwin.kernels.group import Access
from nputwin.ops.core import CORE, make_node
from nputwin.planner import fast_axes
from nputwin.planner.indexing import dense, layout_of_view


class Layouts(NamedTuple):
    graph: Graph
    of_views: dict[Value, Access]
    output_buffers: list[Value]
    """For each output, a value that a kernel writes and that has the same elements in the same order."""

    fast_axes: dict[Value, int]
    """For the buffers whose neighbours do not lie along their last axis."""

    def of(self, value: Value) -> Access:
        return self.of_views.get(value) or dense(value, self.fast_axes.get(value))


def lay_out(graph: Graph) -> Layouts:
    """The graph gains its copies in place."""
    nodes, of_views, copies = list[Node](), dict[Value, Access](), dict[Value, Value]()
    layouts, wanted = Layouts(graph, of_views, [], {}), fast_axes.demands(graph)

    def read_a_copy(node: Node) -> None:
        x, *others = node.inputs
        if x not in copies:
            nodes.append(make_node("copy", [x], {}, node.source))
            copies[x] = nodes[-1].output
        node.inputs = (copies[x], *others)

    for node in graph.nodes:
        if CORE[node.op].kind == "view":
            if (layout := layout_of_view(node, layouts.of(node.inputs[0]))) is None:
                read_a_copy(node)
                layout = layout_of_view(node, dense(node.inputs[0]))
            assert layout is not None
            of_views[node.output] = layout
        elif node.op == "convolution" and layouts.of(node.inputs[0]).strides[-1] != 1:
            read_a_copy(node)  # its kernels take channels as vectors
        elif fast_axes.follows(node) and len(shape := node.output.shape) > 1 and not why_not_compiled(node, ()):
            if (axis := wanted.get(node.output)) is None:
                axis = fast_axes.most_common(node, list(map(layouts.of, node.inputs)))
            if axis is not None and axis != fast_axes.last_axis(shape):
                layouts.fast_axes[node.output] = axis
        nodes.append(node)
    graph.nodes = nodes
    buffers: dict[Value, None] = {}
    for output in graph.outputs:
        buffer = output
        while buffer.producer is not None and buffer.producer.op == "reshape":
            buffer = buffer.producer.inputs[0]
        if buffer.producer is None or buffer in of_views or buffer in buffers or buffer in layouts.fast_axes:
            graph.nodes.append(make_node("copy", [output], {}, output.producer.source if output.producer else None))
            buffer = graph.nodes[-1].output
        buffers[buffer] = None
    return layouts._replace(output_buffers=list(buffers))
