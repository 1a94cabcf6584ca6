"""Moving views past the work that follows them, so that it runs in the layout in which its operands were made."""

from collections.abc import Sequence

from nputwin.graph.core import Graph, Node, Value
from nputwin.ops.core import CORE
from nputwin.passes.rewrite import Rewriter


def sink_views(graph: Graph) -> Graph:
    """Keep images channels-last from one convolution to the next, where the two transposes then cancel.

    Also cast before a broadcast, which would repeat the work, and before a reshape, which may end a loop nest.
    """
    rewriter = Rewriter(graph)

    def transposed(value: Value, order: Sequence[int], like: Node) -> Value:
        if (earlier := value.producer) is not None and earlier.op == "transpose":
            value, order = earlier.inputs[0], [earlier.attributes["order"][axis] for axis in order]
        return (
            value if list(order) == sorted(order) else rewriter.add("transpose", [value], like, order=tuple(order))[0]
        )

    def rule(node: Node, inputs: list[Value]) -> Sequence[Value]:
        attributes, rank = node.attributes, len(node.output.shape)
        if node.op == "transpose":
            return [transposed(inputs[0], attributes["order"], node)]
        first, last = (0, rank - 1, *range(1, rank - 1)), (0, *range(2, rank), 1)
        is_free = CORE[node.op].kind == "elementwise" or node.op == "concat"
        # At rank 3 the two orders are the same, and such a transpose is as likely to lead to the layout that is wanted.
        if is_free and rank >= 4 and any(_made_by(x, "transpose").get("order") == first for x in inputs):
            if node.op == "concat":
                attributes = {"axis": first[attributes["axis"]]}
            (result,) = rewriter.add(node.op, [transposed(x, last, node) for x in inputs], node, **attributes)
            return [transposed(result, first, node)]
        if node.op == "cast" and (view := inputs[0].producer) is not None and view.op in ("reshape", "broadcast"):
            maker = view.inputs[0].producer
            if view.op == "broadcast" or (maker is not None and CORE[maker.op].kind == "elementwise"):
                return rewriter.add(
                    view.op, rewriter.add("cast", view.inputs, node, **attributes), view, **view.attributes
                )
        return rewriter.keep(node, inputs)

    return rewriter.run(rule)


def _made_by(value: Value, op: str) -> dict[str, object]:
    return value.producer.attributes if value.producer is not None and value.producer.op == op else {}
