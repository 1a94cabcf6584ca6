"""Reductions, running sums, and the search for extreme elements."""

from collections.abc import Sequence

from nputwin.dialects.mindspore.primitives import formula_of, primitive, share
from nputwin.dialects.nnrt import reductions as nnrt
from nputwin.dialects.nnrt.shapes import one_element
from nputwin.formats import dtypes
from nputwin.graph import dims
from nputwin.graph.source import SourceNode
from nputwin.lang import functions as fn
from nputwin.lang.checks import checked_axis, require, require_choice
from nputwin.lang.static import ints_of, scalar_of
from nputwin.lang.tensor import Tensor, cast
from nputwin.library import spatial

share(All="ALL")

NNRT_REDUCTIONS = {f"Reduce{x}": f"REDUCE_{x.upper()}" for x in ("Mean", "Max", "Min", "Prod", "Sum", "All", "L2")}
"""The operation for each `mode` that has one."""


@primitive("ReduceFusion", "numbers")
def reduce(
    x: Tensor,
    axis: Tensor | None = None,
    *,
    keep_dims: bool = False,
    mode: str = "ReduceMean",
    reduce_to_end: bool = False,
    coeff: float = 0.0,
) -> Tensor:
    """No axis means all of them. `reduce_to_end` overrides `keep_dims`."""
    require_choice([*NNRT_REDUCTIONS, "ReduceSumSquare", "ReduceASum"], mode=mode)
    axes: Sequence[int] = (axis is not None and ints_of(axis)) or range(x.rank)
    x = x * x if mode == "ReduceSumSquare" else abs(x) if mode == "ReduceASum" else x
    options = {"keep_dims": keep_dims and not reduce_to_end, "reduce_to_end": reduce_to_end, "coeff": coeff}
    return formula_of(NNRT_REDUCTIONS.get(mode, "REDUCE_SUM"))(x, fn.from_dims(axes), **options)


@primitive("CumSum", "numbers")
def cumulative_sum(x: Tensor, axis: Tensor, *, exclusive: bool = False, reverse: bool = False) -> Tensor:
    along = checked_axis(ints_of(one_element(axis=axis))[0], x.rank, x=x)
    x = fn.flip(x, along) if reverse else x
    if exclusive:
        x = spatial.pad(x, [(1, -1) if each == along else (0, 0) for each in range(x.rank)])
    y = fn.cumulative_sum(x, along)
    return fn.flip(y, along) if reverse else y


@primitive("TopKFusion")
def top_k(x: Tensor, k: Tensor, *, sorted: bool = True, axis: int = 0) -> list[Tensor]:
    """Results that are not sorted keep x's order. The kernel does not read `largest`."""
    require(k.dtype.is_integer, "k must be an integer", k=k)
    values, places = nnrt.greatest(x, scalar_of(k), axis)
    if not sorted:
        order = fn.indices_along(fn.argsort(places, axis), axis)
        values, places = fn.gather(values, *order), fn.gather(places, *order)
    return [values, cast(places, dtypes.int32)]


def _arg_extreme(name: str, combine: str) -> None:
    @primitive(name, "numbers")
    def arg_extreme(
        x: Tensor,
        *,
        axis: int = 0,
        top_k: int = 1,
        keep_dims: bool = False,
        out_max_value: bool = False,
        node: SourceNode,
    ) -> list[Tensor]:
        """Two outputs are the positions and the values. With one, `out_max_value` chooses."""
        if top_k == 1:
            places, values = fn.arg_extreme(combine, x, axis, keep_dims), fn.reduce(combine, x, axis, keep_dims)
        else:
            fits = top_k > 1 and dims.may_be_at_most(top_k, x.shape[checked_axis(axis, x.rank, x=x)])
            require(fits, "top_k must be from 1 to the axis's extent", x=x, axis=axis, top_k=top_k)
            places = fn.argsort(x, axis, descending=combine == "maximum", count=top_k)
            values = fn.gather(x, *fn.indices_along(places, axis))
        results = [cast(places, dtypes.int32), values]
        return results if len(node.outputs) == 2 else [results[out_max_value]]


_arg_extreme("ArgMaxFusion", "maximum")
_arg_extreme("ArgMinFusion", "minimum")
