"""Computing only the rows that a slice keeps, such as a language model's logits for the last token."""

from collections import Counter

from nputwin.graph.bindings import estimate
from nputwin.graph.core import Graph, Node, Value
from nputwin.graph.dims import product
from nputwin.lang.tensor import Tensor
from nputwin.ops.core import CORE
from nputwin.passes.driver import apply_rules, like, rule
from nputwin.passes.patterns import Op

_ROW_WISE = ["matmul", *(name for name, op in CORE.items() if op.kind == "elementwise" and name != "check")]


def hoist_slices(graph: Graph) -> None:
    """Each moves up through work that nothing else reads, if that leads to a matmul."""
    if not any(node.op == "slice" for node in graph.nodes):
        return
    readers = Counter([*graph.outputs, *(x for node in graph.nodes for x in node.inputs)])
    after_matmul: set[Value] = set()
    for node in (node for node in graph.nodes if node.op in _ROW_WISE and readers[node.output] == 1):
        if node.op == "matmul" or not after_matmul.isdisjoint(node.inputs):
            after_matmul.add(node.output)

    @rule(Op("slice", Op(_ROW_WISE, name="x")))
    def slice_operands(
        x: Tensor, starts: tuple[int, ...], steps: tuple[int, ...], shape: tuple[int, ...]
    ) -> Tensor | None:
        maker: Node | None = x.value.producer
        if maker is None or x.value not in after_matmul or shape[-1] != x.shape[-1] or steps[-1] != 1:
            return None
        if estimate(product(shape)) >= estimate(x.size):
            return None
        *leading, rows, _ = windows = list(zip(starts, steps, shape, strict=True))
        if maker.op != "matmul":
            return like(maker, *(Tensor(operand).window(*windows) for operand in maker.inputs))
        if shape[:-2] != x.shape[:-2] or any(step != 1 for step in steps[:-2]):
            return None
        a, b = map(Tensor, maker.inputs)
        return like(maker, a.window(*leading, rows, (0, 1, a.shape[-1])), b)

    apply_rules(graph, [slice_operands])
