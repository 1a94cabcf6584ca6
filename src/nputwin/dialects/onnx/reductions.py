"""Reductions and running sums."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from nputwin.dialects.onnx.schema import dialect
from nputwin.formats.dtypes import Array
from nputwin.lang import functions as fn
from nputwin.lang.checks import checked_axis
from nputwin.lang.static import ints_of, scalar_of
from nputwin.lang.tensor import Tensor, emit, round_to, widen
from nputwin.library.resample import as_float
from nputwin.ops.reductions import identity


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


def _sum_of_squares(x: Tensor, axes: fn.Axes, keepdims: bool) -> Tensor:
    return fn.reduce_sum(x * x, axes, keepdims)


def _log_sum_exp(x: Tensor, axes: fn.Axes, keepdims: bool) -> Tensor:
    x = as_float(x)
    top = fn.reduce_max(x, axes, keepdims=True)
    shift = fn.where(abs(top) < math.inf, top, 0)  # an infinity less itself would be NaN
    logs = fn.log(fn.reduce_sum(fn.exp(x - shift), axes, keepdims))
    return logs + shift.reshape(*logs.shape)


reduction("ReduceSum", fn.reduce_sum, axes_are_an_input=13)
reduction("ReduceMean", fn.mean)
reduction("ReduceMax", fn.reduce_max)
reduction("ReduceMin", fn.reduce_min)
reduction("ReduceProd", partial(fn.reduce, "multiply"))
reduction("ReduceSumSquare", _sum_of_squares)
reduction("ReduceL1", lambda x, axes, keepdims: fn.reduce_sum(abs(x), axes, keepdims))
reduction("ReduceL2", lambda x, axes, keepdims: fn.sqrt(_sum_of_squares(as_float(x), axes, keepdims)))
reduction("ReduceLogSum", lambda x, axes, keepdims: fn.log(fn.reduce_sum(as_float(x), axes, keepdims)))
reduction("ReduceLogSumExp", _log_sum_exp)


@dialect.operator("ArgMax")
def arg_max(x: Tensor, *, axis: int = 0, keepdims: bool = True, select_last_index: bool = False) -> Tensor:
    return fn.arg_extreme("maximum", x, axis, keepdims, select_last_index)


@dialect.operator("ArgMin")
def arg_min(x: Tensor, *, axis: int = 0, keepdims: bool = True, select_last_index: bool = False) -> Tensor:
    return fn.arg_extreme("minimum", x, axis, keepdims, select_last_index)


def _cumulative(op_type: str, combine: str) -> None:
    @dialect.operator(op_type)
    def lowering(x: Tensor, axis: Tensor, *, exclusive: bool = False, reverse: bool = False) -> Tensor:
        along = checked_axis(scalar_of(axis), x.rank, x=x)
        terms = widen(fn.flip(x, along) if reverse else x)
        if exclusive:
            first = fn.full((*x.shape[:along], 1, *x.shape[along + 1 :]), identity(combine, terms.dtype), terms.dtype)
            terms = fn.narrow(fn.concat([first, terms], along), along, 0, x.shape[along])
        totals = round_to(emit("scan", terms, combine=combine, axis=along), x.dtype)
        return fn.flip(totals, along) if reverse else totals


_cumulative("CumSum", "add")
_cumulative("CumProd", "multiply")


@dialect.operator("LogCumSumExp")
def log_cumulative_sum_exp(x: Tensor, *, axis: int = 0) -> Tensor:
    along, wide = checked_axis(axis, x.rank, x=x), widen(x)

    def accumulate(terms: Array) -> Array:
        return np.logaddexp.accumulate(terms, along, np.float64).astype(terms.dtype)

    return round_to(fn.call(accumulate, [wide], [wide.value.type])[0], x.dtype)
