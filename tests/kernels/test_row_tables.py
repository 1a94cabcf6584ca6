import ctypes
import math

import numpy as np
import pytest

from nputwin.jit.compiler import address_of
from nputwin.jit.target import host_target
from nputwin.kernels.family import Tiling
from nputwin.kernels.row_tables import MOST_ROWS, PITCH, SPARE, FillTables, RowTables


@pytest.mark.parametrize(
    "extents",
    [
        (1,),
        (400,),
        (2, 7),
        (3, 8),
        (30, 9),
        (5, 1, 1),
        (4, 3, 2, 17),
        (2,) * 9,
        (3,),
        (5, 33, 2),
        (4, 19, 3),
        (70, 4),
        (9, 7, 5),
    ],
)
def test_each_table_has_the_offsets_that_numpy_gives(extents):
    fill = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 6)(address_of(FillTables(), host_target()))
    random, rows, tiling = np.random.default_rng(0), math.prod(extents), Tiling()
    strides = random.integers(-1000, 1000, (3, len(extents)))
    RowTables(extents, list(map(tuple, strides.tolist()))).describe(tiling)
    description = np.array(tiling.words)
    for first in {0, rows // 3, rows - 1}:
        for count in {1, min(SPARE + 1, rows - first), min(MOST_ROWS, rows - first)}:
            tables = np.full((4, PITCH), -7)
            fill(description.ctypes.data, tables.ctypes.data, first, count, 5)
            expected = strides @ np.array(np.unravel_index(range(first, first + count), extents)) + [[5], [0], [0]]
            np.testing.assert_array_equal(tables[:3, :count], expected)
            assert (tables[:, count + SPARE :] == -7).all() and (tables[3] == -7).all()
