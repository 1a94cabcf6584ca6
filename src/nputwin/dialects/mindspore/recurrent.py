"""The LSTM and the GRU, as one layer with ONNX's layout: the result is `[steps, directions, batch, hidden]`."""

from collections.abc import Callable
from functools import partial

from nputwin.dialects.mindspore.primitives import primitive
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
        y, last = recurrent.unroll(step, projected, [state[side] for state in starts], backwards=side == 1)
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
    """The gates are input, output, forget, cell. Zoneout is the share of its old value that a state keeps."""

    def step(weights: Tensor, bias: Tensor, projected: Tensor, old: State) -> State:
        new = recurrent.lstm_cell(projected, old, lambda h: fn.matmul(h, weights) + bias, "iofc")
        shares = zip((zoneout_hidden, zoneout_cell), old, new, strict=True)
        return [before * share + after * (1 - share) if share else after for share, before, after in shares]

    return _layer(step, 4, 1 + bidirectional, x, w, r, bias, hidden, cell)


@primitive("GRU", "floats")
def gru(x: Tensor, w: Tensor, r: Tensor, bias: Tensor, hidden: Tensor, *, bidirectional: bool = False) -> list[Tensor]:
    """The gates are update, reset, candidate. The reset comes before the recurrent product."""

    def step(weights: Tensor, bias: Tensor, projected: Tensor, state: State) -> State:
        return recurrent.gru_cell(projected, state, weights, bias, resets_after_product=False)

    return _layer(step, 3, 1 + bidirectional, x, w, r, bias, hidden)
