"""Core operators that pass once over a band of a float32 matrix, with a few vectors: BLAS's second level."""

from typing import NamedTuple

import numpy as np

from nputwin.formats.dtypes import Array
from nputwin.graph.dims import ceil_div
from nputwin.graph.types import TensorType
from nputwin.ops.core import define

BLOCK_ROWS = 512
"""Threads share a matrix by whole rows, since they read it fastest so. It is fixed, so that no sum's order varies."""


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
    rows, columns = a.shape
    return TensorType(a.dtype, (ceil_div(rows, BLOCK_ROWS), x.shape[0], columns) if down else (x.shape[0], rows))


@define("band_product", "other", _multiplied)
def band_product(a: Array, x: Array, *, down: bool, band: Band) -> Array:
    """`x @ a.T`; or if the sums run `down` the columns, `x @ a` for each block of rows. Only the band has terms."""
    terms = np.where(band.mask(*a.shape), a.astype(np.float64) * (x[:, :, None] if down else x[:, None]), 0)
    if not down:
        return terms.sum(2).astype(a.dtype)
    blocks = [terms[:, top : top + BLOCK_ROWS].sum(1) for top in range(0, len(a), BLOCK_ROWS)]
    return np.array(blocks, a.dtype).reshape(len(blocks), len(x), a.shape[1])


@define("band_update", "other", lambda a, u, v, *, band: a)
def band_update(a: Array, u: Array, v: Array, *, band: Band) -> Array:
    """`a + u.T @ v` inside the band, and a outside it."""
    return np.where(band.mask(*a.shape), a + (u[:, :, None] * v[:, None]).sum(0), a)
