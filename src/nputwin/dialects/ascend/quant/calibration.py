"""Choosing quantisation parameters from data."""

import math

import numpy as np

from nputwin.dialects.ascend.common import FLOATS, dialect
from nputwin.formats import dtypes
from nputwin.graph.dims import may_be_at_most, may_equal
from nputwin.lang import functions as fn
from nputwin.lang.checks import require, require_dtype
from nputwin.lang.tensor import Tensor, cast, round_to, widen

_LEAST_SCALE = 2.0**-23


@dialect.operator("NPUIfmr", outputs=("scale", "offset"))
def ifmr(
    data: Tensor,
    data_min: Tensor,
    data_max: Tensor,
    cumsum: Tensor,
    *,
    min_percentile: float,
    max_percentile: float,
    search_start: float,
    search_end: float,
    search_step: float,
    with_offset: bool,
) -> tuple[Tensor, Tensor]:
    """The int8 scale and offset for `data`. A range is read from the percentiles of the cumulative histogram `cumsum`,
    and its top is multiplied by each of `arange(search_start, search_end, search_step)`. The candidate with the least
    squared error wins.

    Source: Ascend/pytorch: test/custom_ops/test_npu_ifmr.py
    """
    require_dtype(FLOATS, data=data, data_min=data_min, data_max=data_max)
    require_dtype((dtypes.int32, dtypes.int64), cumsum=cumsum)
    fits = may_equal(data_min.size, 1) and may_equal(data_max.size, 1)
    require(fits, "data_min and data_max must have one element", data_min=data_min, data_max=data_max)
    require(cumsum.rank == 1 and may_be_at_most(1, cumsum.size), "cumsum must be a non-empty vector", cumsum=cumsum)
    search = {"search_start": search_start, "search_end": search_end, "search_step": search_step}
    # The device gets these as float32, which decides whether search_end itself is tried.
    first, last, step = (float(np.float32(number)) for number in search.values())
    require(0 < first < last < math.inf and step > 0, "the search must rise from above 0 by a positive step", **search)

    values, least, greatest = widen(data).reshape(data.size), widen(data_min).reshape(), widen(data_max).reshape()
    shares = cast(cumsum, values.dtype) / data.size
    bottom, top = (
        fn.mean(cast(shares < share, values.dtype)) * (greatest - least) + least
        for share in (1 - min_percentile, max_percentile)
    )
    factors = cast(fn.arange(math.ceil((last - first) / step)), values.dtype)[:, None] * step + first
    if with_offset:
        bottom = fn.minimum(bottom, 0)
        scale = (fn.maximum(top, 0) * factors - bottom) / 255
        scale = fn.where(scale < _LEAST_SCALE, 1, scale)
        offset = -128 - fn.rint(bottom / scale)
    else:
        scale = fn.maximum(abs(top), abs(bottom)) * factors / 127
        offset = fn.full(scale.shape, 0, scale.dtype)
    error = (fn.clip(fn.rint(values / scale) + offset, -128, 127) - offset) * scale - values
    best = fn.arg_extreme("minimum", fn.reduce_sum(error * error, 1), 0)
    scale, offset = (round_to(fn.gather(x, best).reshape(*data_min.shape), data_min.dtype) for x in (scale, offset))
    return scale, offset
