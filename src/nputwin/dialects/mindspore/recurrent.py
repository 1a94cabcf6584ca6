"""The LSTM, with ONNX's layout: the result is `[steps, directions, batch, hidden]`."""

from collections.abc import Callable
from functools import partial

from nputwin.dialects.mindspore.primitives import primitive
from nputwin.errors import Unsupported
from nputwin.lang import functions as fn
from nputwin.lang.checks import may_match, require
from nputwin.lang.tensor import Tensor
from nputwin.library import recurrent
from nputwin.library.recurrent import State

_Cell = Callable[[Tensor, Tensor, Tensor, State], State]
"""Takes a direction's recurrent weights and bias, a step's projected input, and the state."""


def _layer(
    cell: _Cell, gates: int, directions: int, x: Tensor, w: Tensor, r: Tensor, bias: Tensor, *states: Tensor
) -> list[Tensor]:
    require(x.rank == r.rank == 3, "x and r must have three axes", x=x, r=r)
    (_, batch, width), hidden = x.shape, r.shape[2]
    rows = gates * hidden
    for name, tensor, shape in (("w", w, (rows, width)), ("r", r, (rows, hidden)), ("bias", bias, (2 * rows,))):
        wanted = (directions, *shape)
        require(may_match(tensor.shape, wanted), f"{name} must suit x and r", **{name: tensor}, wanted=wanted)
    starts, scans = [state.reshape(directions, batch, hidden) for state in states], []
    for side in range(directions):
        projected = fn.matmul(x, w[side].transpose(1, 0)) + bias[side, :rows]
        step = partial(cell, r[side].transpose(1, 0), bias[side, rows:])
        y, last = recurrent.run_layer(step, projected, [state[side] for state in starts], backwards=side == 1)
        scans.append([y[:, None], *(state[None] for state in last)])
    return [fn.concat(parts, int(position == 0)) for position, parts in enumerate(zip(*scans, strict=True))]


@primitive("LSTM", "floats")
def lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor,
    hidden: Tensor,
    cell: Tensor,
    *,
    bidirectional: bool = False,
    zoneout_cell: float = 0.0,
    zoneout_hidden: float = 0.0,
) -> list[Tensor]:
    """The gates are input, output, forget, cell."""
    if zoneout_cell or zoneout_hidden:
        raise Unsupported("zoneout is not supported")

    def step(weights: Tensor, bias: Tensor, projected: Tensor, old: State) -> State:
        return recurrent.lstm_cell(projected, old, lambda h: fn.matmul(h, weights) + bias, "iofc")

    return _layer(step, 4, 1 + bidirectional, x, w, r, bias, hidden, cell)
