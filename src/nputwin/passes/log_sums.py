"""Keeping the small digits of `log(sum(exp(x - max(x))))`, wherever a graph writes it out.

The maximum's own term is 1, so the sum rounds away the others when they are tiny, and the likeliest class gets a
log-probability of 0. As in `LogSoftmax`, terms whose exponent is 0 are counted apart, and one of them is left to
`log1p`. That holds for any exponents, so it does not matter how the graph found its maximum.

A cast on the way from `exp` to `log` is a rounding that the model asks for, and such a sum is left alone.
A strict run leaves this out.
"""

from collections.abc import Sequence
from typing import NamedTuple

from nputwin.graph.core import Graph, Node, Value
from nputwin.ops import functions as fn
from nputwin.ops import neural
from nputwin.ops.core import CORE
from nputwin.ops.tensor import Tensor, cast, emit
from nputwin.passes.rewrite import Rewriter


class _Sum(NamedTuple):
    exp: Node
    steps: list[Node]
    """The sums and views that followed, in order."""

    def of(self, terms: Tensor) -> Tensor:
        for step in self.steps:
            terms = emit(step.op, terms, **step.attributes)
        return terms


def keep_digits_of_log_sums(graph: Graph) -> Graph:
    if not any(node.op == "log" and _sum_of_exponentials(node.inputs[0]) for node in graph.nodes):
        return graph
    rewriter = Rewriter(graph)

    def rule(node: Node, inputs: list[Value]) -> Sequence[Value]:
        if node.op != "log" or not (found := _sum_of_exponentials(inputs[0])):
            return rewriter.keep(node, inputs)
        return rewriter.traced(node, lambda: _logarithm(found))

    return rewriter.run(rule)


def _sum_of_exponentials(value: Value) -> _Sum | None:
    steps: list[Node] = []
    while (node := value.producer) is not None and (CORE[node.op].kind == "view" or _is_sum(node)):
        steps.insert(0, node)
        value = node.inputs[0]
    return _Sum(node, steps) if node is not None and node.op == "exp" and any(map(_is_sum, steps)) else None


def _is_sum(node: Node) -> bool:
    return node.op == "reduce" and node.attributes["combine"] == "add"


def _logarithm(total: _Sum) -> Tensor:
    terms, is_one = Tensor(total.exp.output), fn.equal(Tensor(total.exp.inputs[0]), 0)
    others, ones = total.of(fn.where(is_one, 0, terms)), total.of(cast(is_one, terms.dtype))
    return fn.where(ones > 0, neural.log1p(others + (ones - 1)), fn.log(others))
