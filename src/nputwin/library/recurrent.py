"""Recurrent cells, and a layer of them. Everything is in the wide type.

A cell takes `projected`, which is a step's input times the input weights plus the bias, so that the caller can make
that product once for all steps. Gates lie side by side on the last axis.
"""

import contextlib
import functools
from collections.abc import Callable, Sequence

from nputwin.formats import dtypes
from nputwin.graph.dims import Undecided, is_literal, may_be_at_most
from nputwin.lang import functions as fn
from nputwin.lang.loops import keeps_loops, loop, unrolled
from nputwin.lang.tensor import Operand, Tensor, cast
from nputwin.library import activations

Function = Callable[[Tensor], Tensor]
State = Sequence[Tensor]
"""The hidden state first, each part `[batch, width]`. A cell may follow it with results that no step reads."""


def _gates(x: Tensor, count: int) -> list[Tensor]:
    width = x.shape[-1] // count
    return [fn.narrow(x, -1, gate * width, width) for gate in range(count)]


def lstm_cell(
    projected: Tensor,
    state: State,
    recur: Function,
    order: str,
    gate: Function = activations.sigmoid,
    candidate: Function = fn.tanh,
    output: Function = fn.tanh,
    peepholes: Sequence[Tensor] | None = None,
    is_coupled: bool = False,
    shows_gates: bool = False,
) -> State:
    """`recur` multiplies by the recurrent weights. `order` is that of the gates, such as "iofc" or "ifco".

    `peepholes` are for the input, output and forget gates. If `is_coupled`, the cell forgets as much as it takes in.
    With `shows_gates`, the state is followed by the input, candidate, forget and output gates and the squashed cell.
    """
    hidden, cell = state[:2]
    sums = dict(zip(order, _gates(projected + recur(hidden), 4), strict=True))

    def opened(name: str, seen: Tensor) -> Tensor:
        return gate(sums[name] if peepholes is None else sums[name] + peepholes["iof".index(name)] * seen)

    taken, offered = opened("i", cell), candidate(sums["c"])
    kept = 1 - taken if is_coupled else opened("f", cell)
    cell = kept * cell + taken * offered
    given, squashed = opened("o", cell), output(cell)
    return [given * squashed, cell, *([taken, offered, kept, given, squashed] if shows_gates else [])]


def gru_cell(
    projected: Tensor,
    state: State,
    weights: Tensor,
    bias: Tensor,
    resets_after_product: bool,
    gate: Function = activations.sigmoid,
    candidate: Function = fn.tanh,
    resets_first: bool = False,
    shows_gates: bool = False,
) -> State:
    """`weights` and `bias` are the recurrent ones. The gates' order is update, reset, candidate, unless `resets_first`.

    With `shows_gates`, the state is followed by those three and the last of the recurrent product.
    """
    hidden = state[0]
    width = hidden.shape[-1]
    early = (3 if resets_after_product else 2) * width
    recurred = fn.matmul(hidden, weights[:, :early]) + bias[:early]
    update, reset = _gates(gate(projected[:, : 2 * width] + recurred[:, : 2 * width]), 2)[:: -1 if resets_first else 1]
    if resets_after_product:
        remembered = reset * recurred[:, 2 * width :]
    else:
        remembered = fn.matmul(reset * hidden, weights[:, early:]) + bias[early:]
    offered = candidate(projected[:, 2 * width :] + remembered)
    hidden = (1 - update) * offered + update * hidden
    return [hidden, update, reset, offered, recurred[:, -width:]] if shows_gates else [hidden]


def run_layer(
    cell: Callable[[Tensor, State], State],
    projected: Tensor,
    state: State,
    lengths: Tensor | None = None,
    backwards: bool = False,
) -> tuple[Tensor, State]:
    """The hidden state after each step of `projected[steps, batch, gates]`, and the last state.

    Past its length, a sequence keeps its state and gives zeros.
    """

    def step(number: Operand, old: State, elements: list[Tensor]) -> list[Tensor]:
        new = cell(elements[0], old)
        if lengths is None:
            return [*new[: len(old)], new[0]]
        is_live = cast(lengths, dtypes.int64)[:, None] > number
        return [*map(functools.partial(fn.where, is_live), new, old), fn.where(is_live, new[0], 0)]

    steps, outputs = projected.shape[0], {}
    if keeps_loops() and not is_literal(steps, 1) and may_be_at_most(1, steps):
        with contextlib.suppress(Undecided):
            *last, y = loop(step, steps, state, [projected], backwards)
            return y, last
    for number in unrolled(range(int(steps))[:: -1 if backwards else 1]):
        *state, outputs[number] = step(number, state, [projected[number]])
    return fn.concat([outputs[number][None] for number in sorted(outputs)] or [state[0][None][:0]], 0), state
