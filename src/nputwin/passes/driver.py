"""Applying rewrite rules: the one walk over a core graph that every pass shares."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from nputwin.errors import Error, internal_error
from nputwin.graph.core import Graph, Node, Value, live_nodes
from nputwin.graph.verify import may_be_same_type, verify
from nputwin.lang.tensor import Tensor, emit
from nputwin.lang.trace import Trace
from nputwin.ops.core import CORE, copy_graph
from nputwin.passes.patterns import Op

_DEEPEST = 64
"""Rewrites of what a rewrite wrote. Rules that go deeper are undoing each other."""


class Rule(NamedTuple):
    pattern: Op
    function: Callable[..., Tensor | None]
    parameters: tuple[str, ...]


Rules = Sequence[Rule]
Pass = Callable[..., None]
"""Changes a whole graph in place, for what no pattern can say. Parameters after the graph are filled as a rule's."""


class Inexact(NamedTuple):
    """Marks a stage of a pipeline that changes roundings, and that a strict run therefore leaves out."""

    stage: Rule | Rules


Pipeline = Sequence[Rule | Rules | Pass | Inexact]


def rule(pattern: Op) -> Callable[[Callable[..., Tensor | None]], Rule]:
    """The function returns a tensor to replace what matched, or None to leave it.

    Its parameters are filled by name: with the pattern's captures, the matched node's attributes, the `node` itself,
    or what the engine provides. One that nothing fills is None.
    """
    return lambda function: Rule(pattern, function, _parameters(function))


def _parameters(function: Callable[..., Any]) -> tuple[str, ...]:
    return function.__code__.co_varnames[: function.__code__.co_argcount]


def like(node: Node, *operands: Tensor, **changes: Any) -> Tensor:
    """The same operator on other operands, with its attributes but for `changes`."""
    return emit(node.op, *operands, **node.attributes | changes)


def optimise(graph: Graph, pipeline: Pipeline, strict: bool, **provided: Any) -> Graph:
    """A new graph. The old one is left as it was."""
    graph, verifies = copy_graph(graph), bool(os.environ.get("NPUTWIN_VERIFY"))
    for stage in pipeline:
        if isinstance(stage, Inexact):
            stage = () if strict else stage.stage
        if callable(stage):
            stage(graph, *(provided[name] for name in _parameters(stage)[1:]))
        else:
            _sweep(graph, _stage_by_op(*([stage] if isinstance(stage, Rule) else stage)), provided)
        if verifies:
            verify(graph)
    return graph


def apply_rules(graph: Graph, rules: Iterable[Rule], provided: Mapping[str, Any] = {}) -> None:
    """In one sweep, in place. What a rule writes is offered to the rules in its turn."""
    _sweep(graph, _by_op(*rules), provided)


def _by_op(*rules: Rule) -> dict[str, list[Rule]]:
    by_op: dict[str, list[Rule]] = {}
    for each in rules:
        for op in each.pattern.ops:
            by_op.setdefault(op, []).append(each)
    return by_op


_stage_by_op = lru_cache(maxsize=64)(_by_op)
"""Not for the rules that a pass makes, which would keep its graph alive."""


def _sweep(graph: Graph, by_op: Mapping[str, Rules], provided: Mapping[str, Any]) -> None:
    if by_op:
        with (trace := Trace(composites=CORE)).writing():
            _Sweep(by_op, provided, trace).rewrite(graph)


class _Sweep:
    def __init__(self, by_op: Mapping[str, Rules], provided: Mapping[str, Any], trace: Trace) -> None:
        self._by_op, self._provided, self._trace = by_op, provided, trace

    def rewrite(self, graph: Graph) -> None:
        kept, replaced = list[Node](), dict[Value, Value]()
        self._visit(graph.nodes, kept, replaced, 0)
        if replaced:
            graph.nodes, graph.outputs = kept, [_latest(x, replaced) for x in graph.outputs]
            graph.nodes = live_nodes(graph)

    def _visit(self, nodes: list[Node], kept: list[Node], replaced: dict[Value, Value], depth: int) -> None:
        by_op, stale = self._by_op, replaced.keys()
        for node in nodes:
            kept.append(node)
            if replaced and not stale.isdisjoint(node.inputs):
                node.inputs = tuple([_latest(x, replaced) for x in node.inputs])
            if node.body is not None:
                self.rewrite(node.body)
            for each in by_op.get(node.op, ()):
                found: dict[str, Any] = {}
                if each.pattern.match_result(node, node.output, found) and (
                    result := self._try(each, node, found, depth)
                ):
                    replaced[node.output] = result
                    self._visit(self._trace.graph.nodes, kept, replaced, depth + 1)
                    break

    def _try(self, each: Rule, node: Node, found: dict[str, Any], depth: int) -> Value | None:
        self._trace.graph.nodes, self._trace.source, found["node"] = [], node.source, node
        attributes, provided = node.attributes, self._provided
        arguments = [found[x] if x in found else attributes.get(x, provided.get(x)) for x in each.parameters]
        try:
            result = each.function(*arguments)
            if result is None or result.value is node.output:
                return None
            assert depth < _DEEPEST, "the rules never come to an end"
            assert may_be_same_type(result.value.type, node.output.type), f"it gave {result} for {node.output}"
        except (Error, MemoryError):
            raise
        except Exception as error:
            activity = f"applying the rule {each.function.__name__}"
            raise internal_error(error, activity)._at(str(node.source or "")) from error
        return result.value


def _latest(value: Value, replaced: Mapping[Value, Value]) -> Value:
    while value in replaced:
        value = replaced[value]
    return value


def retype(graph: Graph, leaf: Callable[[Value], Value], write: Callable[[Node, list[Tensor]], list[Tensor]]) -> Graph:
    """A new graph whose values may have other types, which no rule may give them.

    `leaf` replaces each input and constant, and `write` each node, given its new operands.
    """
    new: dict[Value, Value] = {}

    def renamed(value: Value) -> Value:
        return new.get(value) or new.setdefault(value, leaf(value))

    with (trace := Trace()).writing():
        for node in live_nodes(graph):
            trace.source = node.source
            results = write(node, [Tensor(renamed(x)) for x in node.inputs])
            new.update(zip(node.outputs, (x.value for x in results), strict=True))
    result = Graph(list(map(renamed, graph.inputs)), trace.graph.nodes, list(map(renamed, graph.outputs)))
    result.nodes = live_nodes(result)
    return result
