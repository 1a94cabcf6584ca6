"""RNN, GRU and LSTM."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from nputwin.dialects.onnx.schema import dialect
from nputwin.graph.dims import Dim
from nputwin.lang import functions as fn
from nputwin.lang.checks import may_match, require, require_choice
from nputwin.lang.tensor import Tensor, round_to, widen
from nputwin.library import elementary, recurrent
from nputwin.library.activations import sigmoid
from nputwin.library.recurrent import Function, State

Floats = list[float] | None
Cell = Callable[[Tensor, State], State]

_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], tuple[float | None, ...]]] = {
    "relu": (lambda x: fn.maximum(x, 0), ()),
    "tanh": (fn.tanh, ()),
    "sigmoid": (sigmoid, ()),
    "affine": (lambda x, alpha, beta: alpha * x + beta, (1.0, 0.0)),
    "leakyrelu": (lambda x, alpha: fn.where(x < 0, alpha * x, x), (0.01,)),
    "thresholdedrelu": (lambda x, alpha: fn.where(x >= alpha, x, 0), (1.0,)),
    "scaledtanh": (lambda x, alpha, beta: alpha * fn.tanh(beta * x), (None, None)),
    "hardsigmoid": (lambda x, alpha, beta: fn.clip(alpha * x + beta, 0, 1), (0.2, 0.5)),
    "elu": (lambda x, alpha: fn.where(x < 0, alpha * (fn.exp(x) - 1), x), (1.0,)),
    "softsign": (lambda x: x / (1 + abs(x)), ()),
    "softplus": (elementary.softplus, ()),
}
"""Each formula, with the defaults of the alpha and the beta that it takes."""


def activations_of(
    names: list[str] | None, defaults: list[str], alphas: Floats, betas: Floats, direction: str
) -> list[list[Function]]:
    """The functions of each direction. Only those that take an alpha or a beta use one up."""
    count, directions = len(defaults), 1 + (direction == "bidirectional")
    names = names or defaults * directions
    fits = len(names) in (count * directions, 2 if count == 1 else 0)  # RNN's default has two, for any direction
    require(fits, f"activations must have {count} entries for each direction", activations=names, direction=direction)
    supplies, functions = (iter(alphas or ()), iter(betas or ())), list[Function]()
    for name in names:
        require_choice(_ACTIVATIONS, activation=name.lower())
        formula, usual = _ACTIVATIONS[name.lower()]
        numbers = [next(supply, default) for supply, default in zip(supplies, usual, strict=False)]
        require(None not in numbers, f"{name} needs an alpha and a beta", alphas=alphas, betas=betas)
        functions.append(partial(formula, **dict(zip(("alpha", "beta"), numbers, strict=False))))
    return [functions[start : start + count] for start in range(0, len(functions), count)]


def _clipped(function: Function, clip: float | None) -> Function:
    require(clip is None or clip > 0, "clip must be positive", clip=clip)
    return function if clip is None else lambda x: function(fn.clip(x, -clip, clip))


@dataclass
class Layer:
    """The operands that the three operators share. Weights are `[directions, gates * width, depth]`."""

    x: Tensor
    w: Tensor
    r: Tensor
    b: Tensor | None
    lengths: Tensor | None
    gates: int
    direction: str
    hidden_size: int | None
    layout: int = 0

    def __post_init__(self) -> None:
        require_choice(("forward", "reverse", "bidirectional"), direction=self.direction)
        require_choice((0, 1), layout=self.layout)
        require(self.x.rank == self.r.rank == 3, "x and r must have rank 3", x=self.x, r=self.r)
        self.directions, self.batch = 1 + (self.direction == "bidirectional"), self.x.shape[1 - self.layout]
        self.width = self.r.shape[2] if self.hidden_size is None else self.hidden_size
        rows = self.gates * self.width
        self.require_shape((self.directions, rows, self.x.shape[2]), w=self.w)
        self.require_shape((self.directions, rows, self.width), r=self.r)
        self.require_shape((self.directions, 2 * rows), b=self.b)
        self.require_shape((self.batch,), sequence_lens=self.lengths)

    def require_shape(self, shape: tuple[Dim, ...], **tensors: Tensor | None) -> None:
        for name, tensor in tensors.items():
            fits = tensor is None or may_match(tensor.shape, shape)
            require(fits, f"{name} must have the shape {list(shape)}", x=self.x, **{name: tensor})

    def project(self, x: Tensor, side: int) -> Tensor:
        return fn.matmul(x, self.w[side].transpose(1, 0))

    def recur(self, hidden: Tensor, side: int) -> Tensor:
        return fn.matmul(hidden, self.r[side].transpose(1, 0))

    def biases(self, side: int) -> tuple[Tensor, Tensor]:
        """That of the input, and the recurrent one."""
        rows = self.gates * self.width
        both = widen(fn.full([2 * rows], 0, self.x.dtype) if self.b is None else self.b[side])
        return both[:rows], both[rows:]

    def run(self, cell_of: Callable[[int], tuple[Cell, Tensor]], **initial: Tensor | None) -> list[Tensor]:
        """The operator's outputs. `cell_of` gives a direction's cell, and the bias to add to its projected input."""

        def swapped(x: Tensor) -> Tensor:
            return x.transpose(1, 0, 2) if self.layout else x

        zeros = swapped(fn.full((self.directions, self.batch, self.width), 0, self.x.dtype))
        self.require_shape(zeros.shape, **initial)
        first = [widen(swapped(zeros if part is None else part)) for part in initial.values()]
        x, lengths, sides = widen(swapped(self.x)), self.lengths, []
        if lengths is not None:
            inside = (lengths >= 0) & (lengths <= x.shape[0])
            lengths = fn.checked(lengths, inside, "sequence_lens must be from 0 to the number of steps")
        for side in range(self.directions):
            (cell, bias), backwards = cell_of(side), side == 1 or self.direction == "reverse"
            state = [part[side] for part in first]
            y, last = recurrent.run_layer(cell, self.project(x, side) + bias, state, lengths, backwards)
            sides.append([y[:, None], *(part[None] for part in last)])
        ys, *states = zip(*sides, strict=True)
        y = fn.move_axis(fn.concat(ys, 1), 2, 0) if self.layout else fn.concat(ys, 1)
        return [round_to(result, self.x.dtype) for result in (y, *(swapped(fn.concat(s, 0)) for s in states))]


@dialect.operator("RNN", since=7, outputs=("y", "y_h"))
def rnn(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    sequence_lens: Tensor | None = None,
    initial_h: Tensor | None = None,
    *,
    activation_alpha: Floats = None,
    activation_beta: Floats = None,
    activations: list[str] | None = None,
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
) -> list[Tensor]:
    layer = Layer(x, w, r, b, sequence_lens, 1, direction, hidden_size, layout)
    functions = activations_of(activations, ["Tanh"], activation_alpha, activation_beta, direction)

    def cell_of(side: int) -> tuple[Cell, Tensor]:
        activate, (bias, recurrent_bias) = _clipped(functions[side][0], clip), layer.biases(side)
        return lambda projected, state: [activate(projected + layer.recur(state[0], side))], bias + recurrent_bias

    return layer.run(cell_of, initial_h=initial_h)


@dialect.operator("GRU", since=7, outputs=("y", "y_h"))
def gru(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    sequence_lens: Tensor | None = None,
    initial_h: Tensor | None = None,
    *,
    activation_alpha: Floats = None,
    activation_beta: Floats = None,
    activations: list[str] | None = None,
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
    linear_before_reset: bool = False,
) -> list[Tensor]:
    layer = Layer(x, w, r, b, sequence_lens, 3, direction, hidden_size, layout)
    functions = activations_of(activations, ["Sigmoid", "Tanh"], activation_alpha, activation_beta, direction)

    def cell_of(side: int) -> tuple[Cell, Tensor]:
        (f, g), (bias, recurrent_bias) = (_clipped(each, clip) for each in functions[side]), layer.biases(side)
        cell = partial(recurrent.gru_cell, weights=r[side].transpose(1, 0), bias=recurrent_bias, gate=f, candidate=g)
        return partial(cell, resets_after_product=linear_before_reset), bias

    return layer.run(cell_of, initial_h=initial_h)


LSTM_ACTIVATIONS = ["Sigmoid", "Tanh", "Tanh"]


def run_lstm(
    layer: Layer,
    initial_h: Tensor | None,
    initial_c: Tensor | None,
    p: Tensor | None,
    functions: Sequence[Sequence[Function]],
    clip: float | None,
    input_forget: bool,
) -> list[Tensor]:
    layer.require_shape((layer.directions, 3 * layer.width), p=p)

    def cell_of(side: int) -> tuple[Cell, Tensor]:
        (f, g, h), (bias, recurrent_bias) = functions[side], layer.biases(side)
        cell = partial(
            recurrent.lstm_cell,
            recur=partial(layer.recur, side=side),
            order="iofc",
            gate=_clipped(f, clip),
            candidate=_clipped(g, clip),
            output=h,  # as in ONNX Runtime, the gates are clipped and the cell's state is not
            peepholes=None if p is None else [widen(p[side]).reshape(3, layer.width)[gate] for gate in range(3)],
            is_coupled=input_forget,
        )
        return cell, bias + recurrent_bias

    return layer.run(cell_of, initial_h=initial_h, initial_c=initial_c)


@dialect.operator("LSTM", since=7, outputs=("y", "y_h", "y_c"))
def lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    sequence_lens: Tensor | None = None,
    initial_h: Tensor | None = None,
    initial_c: Tensor | None = None,
    p: Tensor | None = None,
    *,
    activation_alpha: Floats = None,
    activation_beta: Floats = None,
    activations: list[str] | None = None,
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    input_forget: bool = False,
    layout: int = 0,
) -> list[Tensor]:
    layer = Layer(x, w, r, b, sequence_lens, 4, direction, hidden_size, layout)
    functions = activations_of(activations, LSTM_ACTIVATIONS, activation_alpha, activation_beta, direction)
    return run_lstm(layer, initial_h, initial_c, p, functions, clip, input_forget)
