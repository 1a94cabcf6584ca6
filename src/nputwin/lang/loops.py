"""Loops in a lowering: kept in the plan where the engine runs them itself, and otherwise written out."""

from collections.abc import Callable, Iterator, Sequence

from nputwin.formats import dtypes
from nputwin.graph.core import Value
from nputwin.graph.dims import Dim, Undecided, same_shape
from nputwin.graph.limits import NODES
from nputwin.graph.types import TensorType
from nputwin.lang import trace
from nputwin.lang.composites import outline
from nputwin.lang.tensor import Tensor, emit_all
from nputwin.ops.core import CORE

Step = Callable[[Tensor, list[Tensor], list[Tensor]], Sequence[Tensor]]
"""From the step's number, the states and an element of each scanned tensor, to the next states and rows to stack."""


def unrolled(steps: range) -> Iterator[int]:
    """The steps. Once the first has shown how many nodes each takes, too many are refused."""
    nodes = trace.current().graph.nodes
    start = len(nodes)
    yield from steps[:1]
    NODES.check(start + (len(nodes) - start) * len(steps), f"with its {len(steps):,} steps written out, the model has")
    yield from steps[1:]


def keeps_loops() -> bool:
    return "loop" in trace.current().composites


def loop(
    step: Step,
    count: Dim,
    states: Sequence[Tensor],
    scanned: Sequence[Tensor] = (),
    backwards: bool = False,
    stops: bool = False,
) -> list[Tensor]:
    """The last states, and the stacks, as the core operator defines them. `Undecided` if a state changes its type."""
    types = [TensorType(dtypes.int64, ()), *(TensorType(x.dtype, x.shape) for x in states)]
    inputs = list(map(Value, [*types, *(TensorType(x.dtype, x.shape[1:]) for x in scanned)]))
    nodes, (number, *given) = trace.current().graph.nodes, map(Tensor, inputs)
    start, results = len(nodes), step(number, given[: len(states)], given[len(states) :])
    if not all(x.dtype is y.dtype and same_shape(x.shape, y.shape) for x, y in zip(states, results, strict=False)):
        raise Undecided
    # What no step changes stays outside and is computed once, but for views, which cost nothing.
    varying, inside = set(inputs), []
    for node in nodes[start:]:
        if is_varying := not varying.isdisjoint(node.inputs):
            varying.update(node.outputs)
        if is_varying or CORE[node.op].kind == "view":
            inside.append(node)
    body, captures = outline(inside, [x.value for x in results], inputs)
    how = {"count": count, "states": len(states), "scanned": len(scanned), "backwards": backwards, "stops": stops}
    return emit_all("loop", *states, *scanned, *captures, body=body, **how)
