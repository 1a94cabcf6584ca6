"""Reductions and running sums."""

from collections.abc import Callable
from functools import partial

from nputwin.dialects.onnx.schema import dialect
from nputwin.ops import functions as fn
from nputwin.ops.checks import checked_axis
from nputwin.ops.static import ints_of, scalar_of
from nputwin.ops.tensor import Tensor, round_to, widen


def reduction(op_type: str, formula: Callable[[Tensor, fn.Axes, bool], Tensor], axes_are_an_input: int = 18) -> None:
    """Define both forms of a reduction, by its formula on the wide type."""

    @dialect.operator(op_type)
    def by_attribute(x: Tensor, *, axes: list[int] | None = None, keepdims: bool = True) -> Tensor:
        return round_to(formula(widen(x), axes or None, keepdims), x.dtype)

    @dialect.operator(op_type, since=axes_are_an_input)
    def by_input(
        x: Tensor, axes: Tensor | None = None, *, keepdims: bool = True, noop_with_empty_axes: bool = False
    ) -> Tensor:
        listed = [] if axes is None else ints_of(axes)
        return round_to(formula(widen(x), listed if listed or noop_with_empty_axes else None, keepdims), x.dtype)


reduction("ReduceSum", fn.reduce_sum, axes_are_an_input=13)
reduction("ReduceMean", fn.mean)
reduction("ReduceMax", fn.reduce_max)
reduction("ReduceMin", fn.reduce_min)
reduction("ReduceProd", partial(fn.reduce, "multiply"))


@dialect.operator("ArgMax")
def arg_max(x: Tensor, *, axis: int = 0, keepdims: bool = True, select_last_index: bool = False) -> Tensor:
    return fn.arg_extreme("maximum", x, axis, keepdims, select_last_index)


@dialect.operator("ArgMin")
def arg_min(x: Tensor, *, axis: int = 0, keepdims: bool = True, select_last_index: bool = False) -> Tensor:
    return fn.arg_extreme("minimum", x, axis, keepdims, select_last_index)


@dialect.operator("CumSum")
def cumulative_sum(x: Tensor, axis: Tensor, *, exclusive: bool = False, reverse: bool = False) -> Tensor:
    along = checked_axis(scalar_of(axis), x.rank, x=x)
    terms = fn.flip(x, along) if reverse else x
    if exclusive:
        zero = fn.full((*x.shape[:along], 1, *x.shape[along + 1 :]), 0, x.dtype)
        terms = fn.narrow(fn.concat([zero, terms], along), along, 0, x.shape[along])
    sums = round_to(fn.cumulative_sum(terms, along), x.dtype)
    return fn.flip(sums, along) if reverse else sums
