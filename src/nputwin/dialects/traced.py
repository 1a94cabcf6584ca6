"""What a custom operator's function receives: a stand-in for a NumPy array that records core operators."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from nputwin.formats import dtypes
from nputwin.formats.dtypes import DType, as_dtype
from nputwin.graph.dims import Shape, may_equal
from nputwin.lang import functions as fn
from nputwin.lang.checks import RuleBroken, require
from nputwin.lang.tensor import Operand, Tensor, apply, as_tensor, cast, constant, round_to, widen
from nputwin.library import activations


class TensorSpec:
    """A tensor's type. An extent may be symbolic; it can be computed with and compared as an integer can."""

    def __init__(self, tensor: Tensor) -> None:
        self._tensor = tensor

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._tensor.dtype.numpy

    @property
    def shape(self) -> Shape:
        return self._tensor.shape

    @property
    def ndim(self) -> int:
        return self._tensor.rank

    def __repr__(self) -> str:
        return repr(self._tensor)


def _method(function: Any) -> Any:
    return lambda self, *arguments, **options: function(self, *arguments, **options)


class Traced(TensorSpec, NDArrayOperatorsMixin):
    """Follows NumPy, except that a float stays in the type of the tensor that it meets."""

    sum, mean, prod, max, min = map(_method, (np.sum, np.mean, np.prod, np.max, np.min))
    all, any, argmax, argmin = map(_method, (np.all, np.any, np.argmax, np.argmin))
    clip, squeeze, swapaxes = map(_method, (np.clip, np.squeeze, np.swapaxes))

    def astype(self, dtype: object) -> Traced:
        return Traced(cast(self._tensor, as_dtype(dtype)))

    def reshape(self, *shape: Any) -> Traced:
        return Traced(self._tensor.reshape(*_spread(shape)))

    def transpose(self, *order: Any) -> Traced:
        return Traced(_transpose(self._tensor, _spread(order) or None))

    @property
    def T(self) -> Traced:
        return self.transpose()

    def __getitem__(self, key: Any) -> Traced:
        index = _unwrap(key)
        return Traced(fn.gather(self._tensor, index) if isinstance(index, Tensor) else self._tensor[index])

    def __bool__(self) -> bool:
        raise RuleBroken("a traced tensor has no truth value; use numpy.where, or give custom_op an infer function")

    def __array__(self, *arguments: object, **options: object) -> Any:
        raise RuleBroken("a traced tensor has no data; give custom_op an infer function to get NumPy arrays")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        if operands[0] is self and options.get("out", [None])[0] is self:  # x += y rebinds the name
            del options["out"]
        name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
        return Traced(_lookup(_UFUNCS, name)(*_promote(list(map(_unwrap, operands))), **options))

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: dict[str, Any]) -> Any:
        result = _lookup(_FUNCTIONS, function.__name__)(*map(_unwrap, arguments), **_unwrap(options))
        return list(map(Traced, result)) if isinstance(result, list) else Traced(result)


def _lookup(table: dict[str, Callable[..., Any]], name: str) -> Callable[..., Any]:
    require(name in table, f"{name} cannot be traced; give custom_op an infer function to get NumPy arrays")
    return table[name]


def _spread(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(arguments[0]) if len(arguments) == 1 and isinstance(arguments[0], tuple | list) else arguments


def _unwrap(item: Any) -> Any:
    if isinstance(item, list | tuple):
        return type(item)(map(_unwrap, item))
    if isinstance(item, dict):
        return {name: _unwrap(entry) for name, entry in item.items()}
    if isinstance(item, np.ndarray):
        return constant(item.copy())
    return item._tensor if isinstance(item, Traced) else item.item() if isinstance(item, np.generic) else item


def _promote(operands: Sequence[Operand]) -> list[Operand]:
    """Bring operands to one type: the widest float among them, or else NumPy's choice."""
    present = {x.dtype for x in operands if isinstance(x, Tensor)}
    floats = {dtype for dtype in present if dtype.is_float}
    dtype: DType
    if floats or any(isinstance(x, float) for x in operands):
        dtype = floats.pop() if len(floats) == 1 else dtypes.float64 if dtypes.float64 in floats else dtypes.float32
    elif present <= {dtypes.bool_} and not all(isinstance(x, Tensor | bool) for x in operands):
        dtype = dtypes.int64
    else:
        dtype = as_dtype(np.result_type(np.bool_, *(dtype.numpy for dtype in present)))
    promoted = [cast(x, dtype) if isinstance(x, Tensor) else x for x in operands]
    return promoted if present else [as_tensor(x, dtype) for x in operands]


def _float(x: Any) -> Any:
    return cast(x, dtypes.float32) if isinstance(x, Tensor) and not x.dtype.is_float else x


def _truth(x: Any) -> Any:
    return ~fn.equal(x, 0) if isinstance(x, Tensor) and x.dtype is not dtypes.bool_ else x


def _on_floats(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda *operands: function(*map(_float, operands))


def _rounded(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """For a function that returns the wide type."""
    return lambda x, *arguments, **options: round_to(function(widen(x), *arguments, **options), x.dtype)


def _power(x: Operand, y: Operand) -> Tensor:
    return x * x if isinstance(x, Tensor) and isinstance(y, int | float) and y == 2 else fn.power(x, y)


def _remainder(x: Operand, y: Operand) -> Tensor:
    dtype = next(operand.dtype for operand in (x, y) if isinstance(operand, Tensor))
    return fn.floor_remainder(as_tensor(x, dtype), as_tensor(y, dtype))


def _floor_divide(x: Operand, y: Operand) -> Tensor:
    quotient = (x - _remainder(x, y)) / y
    return fn.rint(quotient) if quotient.dtype.is_float else quotient


def _reduction(combine: str) -> Callable[..., Tensor]:
    def reduce(x: Tensor, axis: fn.Axes = None, *, keepdims: bool = False) -> Tensor:
        if combine in ("and", "or"):
            x = _truth(x)
        elif combine in ("add", "multiply") and not x.dtype.is_float:
            x = cast(x, dtypes.uint64 if x.dtype.kind == "uint" else dtypes.int64)
        return round_to(fn.reduce(combine, x, axis, keepdims), x.dtype)

    return reduce


def _transpose(x: Tensor, axes: Sequence[int] | None = None) -> Tensor:
    return x.transpose(*(reversed(range(x.rank)) if axes is None else axes))


def _swap_axes(x: Tensor, first: int, second: int) -> Tensor:
    order = list(range(x.rank))
    order[first], order[second] = order[second], order[first]
    return x.transpose(*order)


def _split(x: Tensor, sections: int, axis: int = 0) -> list[Tensor]:
    length = x.shape[axis] // sections
    require(may_equal(length * sections, x.shape[axis]), "the sections must be equal", x=x, sections=sections)
    return [fn.narrow(x, axis, section * length, length) for section in range(sections)]


def _clip(x: Tensor, least: Operand | None, greatest: Operand | None) -> Tensor:
    x = x if least is None else fn.maximum(*_promote([x, least]))
    return x if greatest is None else fn.minimum(*_promote([x, greatest]))


def _axes(axis: int | Sequence[int]) -> Sequence[int]:
    return [axis] if isinstance(axis, int) else axis


_UFUNCS: dict[str, Callable[..., Tensor]] = {
    **{name: partial(apply, name) for name in ("add", "subtract", "multiply", "negative", "absolute")},
    **{name: partial(apply, name) for name in ("maximum", "minimum", "equal", "less", "less_equal")},
    **{name: _on_floats(partial(apply, name)) for name in ("divide", "sqrt", "exp", "log", "tanh", "erf", "sin")},
    **{name: _on_floats(partial(apply, name)) for name in ("cos", "floor", "ceil", "trunc", "rint")},
    **{f"bitwise_{name}": partial(apply, name) for name in ("and", "or", "xor")},
    "logical_and": lambda x, y: _truth(x) & _truth(y),
    "logical_or": lambda x, y: _truth(x) | _truth(y),
    "logical_not": lambda x: ~_truth(x),
    "invert": partial(apply, "not"),
    "left_shift": partial(apply, "shift_left"),
    "right_shift": partial(apply, "shift_right"),
    "not_equal": lambda x, y: ~fn.equal(x, y),
    "greater": lambda x, y: apply("less", y, x),
    "greater_equal": lambda x, y: apply("less_equal", y, x),
    "isnan": fn.is_nan,
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1 / x,
    "power": _power,
    "remainder": _remainder,
    "floor_divide": _floor_divide,
    "expit": _on_floats(_rounded(activations.sigmoid)),
    "matmul": _rounded(fn.matmul),
}

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "sum": _reduction("add"),
    "prod": _reduction("multiply"),
    "max": _reduction("maximum"),
    "min": _reduction("minimum"),
    "all": _reduction("and"),
    "any": _reduction("or"),
    "mean": lambda x, axis=None, *, keepdims=False: _rounded(fn.mean)(_float(x), axis, keepdims),
    "argmax": lambda x, axis, *, keepdims=False: fn.arg_extreme("maximum", x, axis, keepdims),
    "argmin": lambda x, axis, *, keepdims=False: fn.arg_extreme("minimum", x, axis, keepdims),
    "where": lambda condition, x, y: fn.where(_truth(condition), *_promote([x, y])),
    "clip": _clip,
    "reshape": lambda x, shape: x.reshape(*_spread((shape,))),
    "transpose": _transpose,
    "swapaxes": _swap_axes,
    "expand_dims": lambda x, axis: fn.unsqueeze(x, *_axes(axis)),
    "squeeze": lambda x, axis: fn.squeeze(x, *_axes(axis)),
    "broadcast_to": lambda x, shape: x.broadcast_to(shape),
    "concatenate": lambda parts, axis=0: fn.concat(_promote(parts), axis),  # type: ignore[arg-type]
    "stack": lambda parts, axis=0: fn.concat([fn.unsqueeze(x, axis) for x in _promote(parts)], axis),  # type: ignore[arg-type]
    "split": _split,
    "flip": lambda x, axis: fn.flip(x, axis),
    "take": lambda x, indices, axis: fn.take(x, indices, axis),
    "zeros_like": lambda x: fn.full(x.shape, 0, x.dtype),
    "ones_like": lambda x: fn.full(x.shape, 1, x.dtype),
}
