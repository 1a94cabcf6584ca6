"""Reductions, and the search for the greatest elements."""

from collections.abc import Callable
from functools import partial

from nputwin.dialects.nnrt.operations import Takes, flag, integer, operation, real
from nputwin.dialects.nnrt.tensors import as_declared_index
from nputwin.formats import dtypes
from nputwin.graph.dims import Dim, may_be_at_most
from nputwin.graph.source import SourceNode
from nputwin.lang import functions as fn
from nputwin.lang.checks import checked_axis, require
from nputwin.lang.static import ints_of, scalar_of
from nputwin.lang.tensor import Tensor, cast

_Formula = Callable[[Tensor, list[int], bool], Tensor]


def _axes(x: Tensor, axis: Tensor, to_end: bool = False) -> list[int]:
    require(x.rank < 8, "x must have fewer than 8 axes", x=x)
    require(axis.rank <= 1, "axis must be a vector", axis=axis)
    axes = [checked_axis(number, x.rank, x=x) for number in ints_of(axis)]
    require(not to_end or len(axes) == 1, "reduce_to_end takes exactly one axis", axis=axes)
    return list(range(axes[0], x.rank)) if to_end else sorted(set(axes))


def _reduction(name: str, number: int, takes: Takes, formula: _Formula, keep: int, to_end: int) -> None:
    @operation(name, number, takes, keep_dims=flag(keep), reduce_to_end=flag(to_end), coeff=real(to_end + 1))
    def reduce(
        x: Tensor, axis: Tensor, *, keep_dims: bool = False, reduce_to_end: bool = False, coeff: float = 0.0
    ) -> Tensor:
        """A `coeff` other than 0, which is the default, scales a result that is not bool."""
        y = formula(x, _axes(x, axis, reduce_to_end), keep_dims)
        if coeff in (0, 1) or y.dtype is dtypes.bool_:
            return y
        return y * coeff if y.dtype.is_float else cast(cast(y, dtypes.float64) * coeff, y.dtype)


def _all(x: Tensor, axes: list[int], keep_dims: bool) -> Tensor:
    return fn.reduce("and", cast(x, dtypes.bool_), axes, keep_dims)


def _mean(x: Tensor, axes: list[int], keep_dims: bool) -> Tensor:
    """The sum of small integers would overflow long before their mean."""
    return cast(fn.mean(cast(x, dtypes.int64) if x.dtype.is_integer else x, axes, keep_dims), x.dtype)


_reduction("REDUCE_MEAN", 42, "numbers", _mean, 60, 117)
_reduction("REDUCE_PROD", 50, "numbers", partial(fn.reduce, "multiply"), 70, 119)
_reduction("REDUCE_ALL", 51, "numbers", lambda x, axes, keep: cast(_all(x, axes, keep), x.dtype), 71, 121)
_reduction("REDUCE_MAX", 99, "numbers", fn.reduce_max, 151, 152)
_reduction("REDUCE_MIN", 100, "numbers", fn.reduce_min, 154, 155)
_reduction("REDUCE_SUM", 101, "numbers", fn.reduce_sum, 157, 158)
_reduction("REDUCE_L2", 106, "numbers", lambda x, axes, keep: fn.sqrt(fn.reduce_sum(x * x, axes, keep)), 160, 161)


@operation("ALL", 77, keep_dims=integer(105))
def all_(x: Tensor, axis: Tensor, *, keep_dims: int = 0) -> Tensor:
    return _all(x, _axes(x, axis), bool(keep_dims))


def greatest(x: Tensor, count: Dim, axis: int) -> tuple[Tensor, Tensor]:
    """Values and positions, from the greatest down. The first of equals comes first."""
    axis = checked_axis(axis, x.rank, x=x)
    fits = may_be_at_most(1, count) and may_be_at_most(count, x.shape[axis])
    require(fits, "k must be from 1 to the axis's extent", x=x, axis=axis, k=count)
    places = fn.argsort(x, axis, descending=True, count=count)
    return fn.gather(x, *fn.indices_along(places, axis)), places


@operation("TOP_K", 53, outputs=range(2, 3), sorted=flag(74, size=None), axis=integer(123))
def top_k(x: Tensor, k: Tensor, *, sorted: bool = True, axis: int = 0, node: SourceNode) -> tuple[Tensor, Tensor]:
    require(k.dtype.is_integer, "k must be an integer", k=k)
    values, places = (part if sorted else fn.flip(part, axis) for part in greatest(x, scalar_of(k), axis))
    return values, as_declared_index(places, node, 1)


@operation(
    "ARG_MAX",
    54,
    "numbers",
    axis=integer(75, size=None),
    keepdims=flag(76, size=None),
    top_k=integer(124, size=None),
    out_max_value=flag(125, size=None),
)
def arg_max(
    x: Tensor, *, axis: int = -1, keepdims: bool = False, top_k: int = 1, out_max_value: bool = False, node: SourceNode
) -> Tensor:
    if top_k == 1:
        values, places = fn.reduce_max(x, axis, keepdims), fn.arg_extreme("maximum", x, axis, keepdims)
    else:
        values, places = greatest(x, top_k, axis)
    return values if out_max_value else as_declared_index(places, node)
