"""The composites whose body is a graph among their attributes. A reference gets it as a function of arrays."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nputwin.formats.dtypes import Array
from nputwin.graph.core import Graph
from nputwin.graph.dims import Dim
from nputwin.graph.types import TensorType
from nputwin.ops.core import define

_Body = Callable[[Sequence[Array]], list[Array]]


def _like_body(*operands: TensorType, body: Graph, **attributes: object) -> TensorType:
    return body.outputs[0].type


@define("attention", "composite", _like_body)
def attention(*operands: Array, body: _Body, has_key_counts: bool) -> Array:
    """The body is a matmul, a function of each row of those scores, and a matmul. Key counts are the last operand."""
    return body(operands[: len(operands) - has_key_counts])[0]


def _final_and_stacked(*operands: TensorType, body: Graph, count: Dim, states: int, **rest: Any) -> list[TensorType]:
    stacks = [x.type._replace(shape=(count, *x.shape)) for x in body.outputs[states:]]
    return [*operands[:states], *stacks]


@define("loop", "composite", _final_and_stacked)
def loop(
    *operands: Array, body: _Body, count: int, states: int, scanned: int, backwards: bool, stops: bool
) -> list[Array]:
    """The operands are the states, the tensors that are scanned along their first axis, and those that are only read.

    The body takes the step's number and those, and gives the next states and the rows to stack. If the loop `stops`,
    it ends once its first state is false, and it stacks nothing. One that stacks takes at least one step.
    """
    state, rows = list(operands[:states]), []
    for step in range(count)[:: -1 if backwards else 1]:
        if stops and not state[0]:
            break
        elements = (x[step, ...] for x in operands[states : states + scanned])
        results = body([np.array(step), *state, *elements, *operands[states + scanned :]])
        state = results[:states]
        rows += [results[states:]] * (len(results) > states)
    return [*state, *map(np.stack, zip(*rows[:: -1 if backwards else 1], strict=True))]
