"""Core operators that pass once over a band of a float32 matrix, with a few vectors: BLAS's second level."""

from typing import NamedTuple

import numpy as np

from nputwin.formats.dtypes import Array
from nputwin.graph.types import TensorType
from nputwin.ops.core import define


class Band(NamedTuple):
    """Row i has the columns from `slope * i + start` to before `slope * i + stop`. None is the matrix's edge."""

    slope: int = 0
    start: int | None = None
    stop: int | None = None

    def mask(self, rows: int, columns: int) -> Array:
        beyond = np.arange(columns) - self.slope * np.arange(rows)[:, None]
        start, stop = -np.inf if self.start is None else self.start, np.inf if self.stop is None else self.stop
        return (beyond >= start) & (beyond < stop)


def _multiplied(a: TensorType, x: TensorType, *, down: bool, band: Band) -> TensorType:
    return TensorType(a.dtype, (x.shape[0], a.shape[down]))


@define("band_product", "other", _multiplied)
def band_product(a: Array, x: Array, *, down: bool, band: Band) -> Array:
    """`x @ a` if the sums run `down` the columns, and else `x @ a.T`. No term outside the band is formed."""
    terms = (a.astype(np.float64) * (vector[:, None] if down else vector) for vector in x)
    return np.array([each.sum(1 - down, where=band.mask(*a.shape)) for each in terms], a.dtype)


@define("band_update", "other", lambda a, u, v, *, band: a)
def band_update(a: Array, u: Array, v: Array, *, band: Band) -> Array:
    """`a + u.T @ v` inside the band, and a outside it."""
    return np.where(band.mask(*a.shape), a + (u[:, :, None] * v[:, None]).sum(0), a)
