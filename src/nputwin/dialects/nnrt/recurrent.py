"""The LSTM."""

from functools import partial

from nputwin.dialects.nnrt.operations import flag, integer, operation, real
from nputwin.graph.dims import may_equal
from nputwin.lang import functions as fn
from nputwin.lang.checks import may_match, require
from nputwin.lang.tensor import Tensor
from nputwin.library import recurrent


def _scan(drives: Tensor, w_hh: Tensor, h: Tensor, c: Tensor, backward: bool) -> tuple[Tensor, Tensor, Tensor]:
    """One direction of one layer, given the input's share of the gates for every step."""
    cell = partial(recurrent.lstm_cell, recur=lambda hidden: fn.matmul(hidden, w_hh), order="ifco")
    y, (h, c) = recurrent.run_layer(cell, drives, [h, c], backwards=backward)
    return y, h[None], c[None]


@operation(
    "LSTM",
    75,
    "floats",
    outputs=range(3, 4),
    bidirectional=flag(93),
    has_bias=flag(94),
    input_size=integer(95),
    hidden_size=integer(96),
    num_layers=integer(97),
    num_directions=integer(98),
    dropout=real(99),
    zoneout_cell=real(100),
    zoneout_hidden=real(101),
    proj_size=integer(102),
)
def lstm(
    x: Tensor,
    w_ih: Tensor,
    w_hh: Tensor,
    bias: Tensor,
    hx: Tensor,
    cx: Tensor,
    *,
    bidirectional: bool = False,
    has_bias: bool = False,
    input_size: int = 0,
    hidden_size: int = 0,
    num_layers: int = 0,
    num_directions: int = 0,
    dropout: float = 0.0,
    zoneout_cell: float = 0.0,
    zoneout_hidden: float = 0.0,
    proj_size: int = 0,
) -> tuple[Tensor, Tensor, Tensor]:
    """The gates are in PyTorch's order: input, forget, cell, output. A size of 0 is taken from the tensors."""
    undefined = {"zoneout_cell": zoneout_cell, "zoneout_hidden": zoneout_hidden, "proj_size": proj_size}
    for name, value in undefined.items():
        require(value == 0, f"{name} must be 0, since NNRt does not define its effect", **{name: value})
    require(x.rank == w_hh.rank == 3, "x and w_hh must have three axes", x=x, w_hh=w_hh)
    (_, batch, width), cells, hidden, directions = x.shape, int(w_hh.shape[0]), w_hh.shape[2], 1 + bidirectional
    require(cells % directions == 0, "each layer must have weights for both directions", w_hh=w_hh)
    for name, tensor, shape in (
        ("w_ih", w_ih, (cells, 4 * hidden, width)),
        ("w_hh", w_hh, (cells, 4 * hidden, hidden)),
        ("bias", bias, (cells, 8 * hidden) if has_bias else bias.shape),
        ("hx", hx, (cells, batch, hidden)),
        ("cx", cx, (cells, batch, hidden)),
    ):
        require(
            may_match(tensor.shape, shape), f"{name} must suit x and w_hh", **{name: tensor}, x=x, wanted=list(shape)
        )
    for name, stated, found in (
        ("input_size", input_size, width),
        ("hidden_size", hidden_size, hidden),
        ("num_layers", num_layers, cells // directions),
        ("num_directions", num_directions, directions),
    ):
        require(stated == 0 or may_equal(stated, found), f"{name} must be {found}", **{name: stated})
    rule = "all layers share w_ih's shape, so x's last axis must be as long as a layer's output"
    require(cells == directions or may_equal(width, directions * hidden), rule, x=x, w_hh=w_hh)

    scans = []
    for cell in range(cells):
        drives = fn.matmul(x, w_ih[cell].transpose(1, 0))
        drives = drives + (bias[cell, : 4 * hidden] + bias[cell, 4 * hidden :]) if has_bias else drives
        scans.append(_scan(drives, w_hh[cell].transpose(1, 0), hx[cell], cx[cell], cell % directions == 1))
        if len(scans) % directions == 0:
            x = fn.concat([y for y, _, _ in scans[-directions:]], 2)
    return x, fn.concat([h for _, h, _ in scans], 0), fn.concat([c for _, _, c in scans], 0)
