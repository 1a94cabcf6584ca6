"""Running a core graph in float64, with the variance that a device's roundings add to each element.

The rules are those of the core operators, and so serve every dialect and every custom operator.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from nputwin.compare.error_model import rearrangements, variances
from nputwin.compare.error_model.rounding import Arithmetic, Estimate, plus, wide
from nputwin.formats import dtypes
from nputwin.formats.dtypes import Array
from nputwin.graph.core import Graph, Node, Value
from nputwin.ops.core import CORE, evaluate
from nputwin.passes.widen import widen_to_float64


class Propagation:
    """A core graph to be run more than once. It keeps the matrices of weights that it has laid out and widened."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph = widen_to_float64(graph)
        self._last_reader = {x: node for node in graph.nodes for x in node.inputs} | dict.fromkeys(graph.outputs)
        # A sum of whole numbers is exact, which matters only where an integer is made of it.
        self._wants_integers = any(node.op in variances.STEPPED or variances.makes_steps(node) for node in graph.nodes)
        self._weights: dict[Value, tuple[Value, Array]] = {}
        for node in graph.nodes:
            if node.op == "matmul" and (found := _weights_of(node.inputs[1])) is not None:
                self._weights[node.inputs[1]] = found
        readers = Counter([*graph.outputs, *(x for node in graph.nodes for x in node.inputs)])
        self._skipped = set[Node]()
        self._read_by = {x: node.op for node in graph.nodes if node.op in ("add", "multiply") for x in node.inputs}
        for value in self._weights:
            while readers[value] == 1 and value.producer is not None:
                self._skipped.add(value.producer)
                value = value.producer.inputs[0]

    def run(self, inputs: Sequence[Estimate], arithmetic: Arithmetic | None) -> list[Estimate]:
        """The outputs, which may be views of the inputs. Without `arithmetic` they have no variance."""
        graph = self._graph
        known, gross = dict(zip(graph.inputs, inputs, strict=True)), dict[Value, Array]()

        def estimate_of(x: Value) -> Estimate:
            if x in known:
                return known[x]
            stored, data = self._weights.get(x, (x, x.data))
            assert data is not None
            return Estimate(data) if arithmetic is None else arithmetic.given(data, stored.dtype, is_weight=True)

        with np.errstate(all="ignore"):
            for node in (node for node in graph.nodes if node not in self._skipped):
                operands = list(map(estimate_of, node.inputs))
                results = _step(node, operands, arithmetic, self._wants_integers)
                if (
                    arithmetic is not None
                    and (variance := results[0].variance) is not None
                    and node.output.dtype.is_float
                ):
                    values, sizes = [x.value for x in operands], list(map(gross.get, node.inputs))
                    more, size = rearrangements.of(node, values, sizes, arithmetic, self._read_by.get(node.output))
                    results[0] = results[0]._replace(variance=plus(variance, more))
                    gross |= {} if size is None else {node.output: size}
                known.update(zip(node.outputs, results, strict=True))
                for value in node.inputs:
                    if self._last_reader[value] is node:
                        known.pop(value, None)
                        gross.pop(value, None)
            results = list(map(estimate_of, graph.outputs))
        if arithmetic is None or not any(node.op in variances.APPROXIMATED for node in graph.nodes):
            return results
        # Libraries fit a sigmoid or a tanh to an absolute error, so a tiny result has no correct digit.
        floor = (variances.APPROXIMATION * arithmetic.of_sums) ** 2
        return [
            x._replace(variance=x.variance + floor) if x.variance is not None and value.dtype.is_float else x
            for x, value in zip(results, graph.outputs, strict=True)
        ]


def _weights_of(matrix: Value) -> tuple[Value, Array] | None:
    """The constant that a float matrix is a view of, and the matrix in float64 with no repeats over its batch."""
    views, x = list[Node](), matrix
    while x.producer is not None and (CORE[x.producer.op].kind == "view" or _only_widens(x.producer)):
        views, x = [x.producer, *views], x.producer.inputs[0]
    if (data := x.data) is None or x.dtype not in dtypes.FLOATS:
        return None
    for view in views:
        data = data if view.op == "cast" else evaluate(view, [data])[0]
    return x, wide(variances.once(data))


def by_trial(
    function: Callable[[list[Any]], list[Any]], operands: Sequence[Estimate], arithmetic: Arithmetic
) -> list[Estimate]:
    """For a function that has no rule: shake its float operands, and see how far its results move."""
    random, noise = np.random.default_rng(0), arithmetic.noise

    def shaken(x: Estimate) -> Any:
        if not _is_float(x.value):
            return x.value
        spread = np.nan_to_num(np.sqrt(x.total() if not x.is_exact else noise.variance(x.value)), posinf=0)  # type: ignore[arg-type]
        return np.asarray(x.value + spread * random.choice((-1, 1), x.value.shape), x.value.dtype)

    results, others = function([x.value for x in operands]), function(list(map(shaken, operands)))
    estimates = []
    for result, other in zip(results, others, strict=True):
        variance = None
        if _is_float(result) and result.size:
            moved = np.square(wide(result) - other) if result.shape == other.shape else np.full(result.shape, np.inf)
            variance = 4 * (noise.variance(result) + moved) + 4 * np.mean(noise.variance(result) + moved)
        estimates.append(Estimate(result, variance))
    return estimates


def _is_float(x: object) -> bool:
    return isinstance(x, np.ndarray) and x.dtype.name in ("float16", "bfloat16", "float32", "float64")


def _only_widens(node: Node) -> bool:
    return node.op == "cast" and node.inputs[0].dtype in dtypes.FLOATS and node.output.dtype is dtypes.float64


def _step(node: Node, operands: list[Estimate], arithmetic: Arithmetic | None, wants_integers: bool) -> list[Estimate]:
    op = node.op
    if _only_widens(node):
        return operands
    if CORE[op].kind == "view":
        return [_viewed(node, operands[0])]
    if op == "matmul":
        return [variances.product(node, operands[0], operands[1], arithmetic)]
    if op == "call" and arithmetic is not None:
        return by_trial(partial(evaluate, node), operands, arithmetic)
    if op != "gather":
        operands = [_widened(x, value) for x, value in zip(operands, node.inputs, strict=True)]
    values = [x.value for x in operands]
    # No error shows the sign of a zero, which the reference spends five more passes on.
    results = [np.asarray(getattr(np, op)(*values))] if op in ("maximum", "minimum") else evaluate(node, values)
    if arithmetic is None or node.output.dtype.kind in ("string", "complex"):
        return list(map(Estimate, results))
    result, is_float = results[0], node.output.dtype is dtypes.float64
    if op in ("gather", "pad", "maximum", "minimum") and all(x.variance is None for x in operands):
        pending = [x.pending for x in operands if x.pending is not None]  # these commute with rounding
        return [Estimate(result, None, max(pending, key=lambda noise: (not noise.settled, noise), default=None))]
    variance = None if all(x.is_exact for x in operands) else variances.carried(node, operands, result)
    if is_float:
        variance = plus(variance, variances.added(node, operands, result, arithmetic, wants_integers))
    if variance is not None and not is_float and not variance.any():
        variance = None
    return [Estimate(variances.limited(result, arithmetic) if is_float else result, variance)]


def _widened(x: Estimate, value: Value) -> Estimate:
    if x.value.dtype == value.dtype.numpy:
        return x
    return x._replace(value=np.broadcast_to(_unrepeated(x.value).astype(value.dtype.numpy), x.value.shape))


def _unrepeated(x: Array) -> Array:
    """With an extent of 1 where it was broadcast."""
    return x[(*(slice(None) if stride else slice(1) for stride in x.strides), ...)]


def _viewed(node: Node, x: Estimate) -> Estimate:
    variance = None if x.variance is None else evaluate(node, [x.variance])[0]
    return Estimate(evaluate(node, [x.value])[0], variance, x.pending)
