"""The `banded` kernel against NumPy's triangles, on small integers so that sums are exact."""

import numpy as np
import pytest

from nputwin.lang import functions as fn
from nputwin.lang.tensor import emit
from nputwin.ops.blas2 import Band
from tests import guard_pages
from tests.support import Lowering, assert_same_bits

pytestmark = pytest.mark.cpu_only

SHAPES = [(0, 5), (5, 0), (1, 1), (3, 17), (4, 16), (5, 15), (37, 35), (70, 33), (257, 2100), (1603, 1599)]
BANDS = {Band(): lambda a: a, Band(1, None, 1): np.tril, Band(1, 1, None): lambda a: np.triu(a, 1)}


def small_integers(*shape):
    return np.random.default_rng(shape).integers(-8, 9, shape).astype(np.float32)


@pytest.mark.parametrize("band", BANDS)
def test_only_the_band_is_read_or_changed(band, engine):
    def three(a, u, v):
        down, along = (emit("band_product", a, x, down=x is u, band=band) for x in (u, v))
        return fn.reduce_sum(down, 0), along, emit("band_update", a, u, v, band=band)

    run = Lowering(lambda a, u, v: three(a, u.reshape(2, a.shape[0]), v.reshape(2, a.shape[1])), engine, 3, outputs=3)
    for rows, columns in SHAPES:
        a, u, v = small_integers(rows, columns), small_integers(2, rows), small_integers(2, columns) + 1
        inside, given = BANDS[band](a), np.where(BANDS[band](np.ones(a.shape, bool)), a, np.float32("nan"))
        with guard_pages.in_force():
            guarded = run(given, u, v)
        for results in (run(given, u, v), guarded):
            for actual, expected in zip(results, (u @ inside, v @ inside.T, given + BANDS[band](u.T @ v)), strict=True):
                assert_same_bits(actual + 0, expected + 0)
