"""Where in a tensor its wrong elements lie."""

import numpy as np

from nputwin.compare.results import ErrorMap
from nputwin.formats.dtypes import Array

_MOST_CELLS = 32
"""Along an axis."""


def error_map(wrong: Array) -> ErrorMap | None:
    def summed(axes: tuple[int, ...]) -> Array:
        return np.asarray(wrong.mean(tuple(axis for axis in range(wrong.ndim) if axis not in axes)))

    long = [axis for axis in reversed(range(wrong.ndim)) if wrong.shape[axis] > 1]
    if not long or not wrong.size:
        return None
    axes = tuple(sorted(sorted(long, key=lambda axis: -float(summed((axis,)).std()))[:2]))
    shares = np.atleast_2d(summed(axes))
    for axis, extent in enumerate(shares.shape):
        starts = np.arange(count := min(extent, _MOST_CELLS)) * extent // count
        shares = np.add.reduceat(shares, starts, axis) / np.expand_dims(np.diff([*starts, extent]), 1 - axis)
    return ErrorMap(axes, shares.tolist())
