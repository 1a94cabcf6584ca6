"""What a second model's codes stand for: as its file declares, or as fitted to the float model where it does not."""

import itertools
from typing import NamedTuple

import numpy as np

from nputwin.compare.interpreter import Stepper
from nputwin.formats.dtypes import Array, DType
from nputwin.graph.source import SourceGraph, SourceNode


class Scale(NamedTuple):
    step: float
    zero_point: float

    def real(self, codes: Array) -> Array:
        return ((codes.astype(np.float64) - self.zero_point) * self.step).astype(np.float32)

    def codes(self, x: Array, dtype: DType) -> Array:
        return np.asarray(np.clip(np.rint(x / self.step) + self.zero_point, *dtype.limits), dtype.numpy)


def declared(graph: SourceGraph, name: str) -> Scale | None:
    """TFLite's."""
    tensors = (x for x in getattr(graph, "tensors", {}).values() if x.name == name and x.is_quantised)
    return next((Scale(float(x.scale), x.zero_point) for x in tensors), None)


def are_left_out(model: Stepper, name: str) -> bool:
    """TOSA keeps only the multipliers between scales."""
    return model.dtypes[name].bits <= 16 and any(node.domain == "tosa" for node in model.nodes)


class Fit(NamedTuple):
    codes: Array
    scale: Scale
    correlation: float


def fit(codes: Array, golden: Array) -> Fit:
    """The codes in the float tensor's layout, and the line through those that are not saturated."""
    orders = (x for x in itertools.permutations(range(codes.ndim)) if tuple(codes.shape[n] for n in x) == golden.shape)
    layouts = [codes.transpose(order) for order in itertools.islice(orders, 24)] or [codes.reshape(golden.shape)]
    with np.errstate(all="ignore"):
        likenesses = [float(np.nan_to_num(np.corrcoef(x.ravel(), golden.ravel())[0, 1])) for x in layouts]
    codes = layouts[int(np.argmax(likenesses))]
    is_free = (codes > codes.min()) & (codes < codes.max())
    x, y = (z[is_free if is_free.sum() > 8 else ...].astype(np.float64) for z in (codes, golden))
    step = float(y.std() / x.std()) if x.std() and y.std() else 1.0
    return Fit(codes, Scale(step, float(x.mean() - y.mean() / step)), max(likenesses))


def of_input(first: Stepper, source: str, second: Stepper, name: str, x: Array) -> Scale:
    """A first convolution's bias is in steps of the input's scale times its weights'. Or else x fills the range."""
    layers = [_first_convolution(first, source), _first_convolution(second, name)]
    if layers[0] and layers[1]:
        (w, b), (codes, sums, zero_point) = layers[0][:2], layers[1][:3]
        if w.shape == codes.shape and b.shape == sums.shape == w.shape[:1] and (is_fine := abs(sums) > 16).any():
            sizes = (np.linalg.norm(z.reshape(len(z), -1)[is_fine].astype(float), axis=1) for z in (codes, w))
            return Scale(float(np.median(b[is_fine] / sums[is_fine] * np.divide(*sizes))), zero_point.item())
    (least, greatest), low = second.dtypes[name].limits, min(float(x.min()), 0)
    step = (max(float(x.max()), 0) - low) / (greatest - least) or 1
    return Scale(step, round(least - low / step))


def _first_convolution(model: Stepper, name: str) -> list[Array] | None:
    """Its constant operands."""

    def reader(name: str) -> SourceNode | None:
        return next((node for node in model.nodes if node.inputs[:1] == (name,)), None)

    def constant(name: str) -> Array | None:
        if (node := model.writers.get(name)) is None:
            return model.graph.constants.get(name)
        moved = constant(node.inputs[0]) if node.op_type == "TRANSPOSE" else None
        return None if moved is None else moved.transpose(node.attributes["perms"])

    while (node := reader(name)) is not None and node.op_type in ("TRANSPOSE", "RESHAPE", "SLICE"):
        name = node.outputs[0]
    found = [x for x in map(constant, node.inputs[1:]) if x is not None] if node and node.op_type == "CONV2D" else []
    return found if len(found) == 4 else None
