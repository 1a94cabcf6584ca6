"""Filtering, interpolation, windows and transposing."""

from typing import Any

import numpy as np

from nputwin.errors import InvalidInput
from nputwin.formats import casts, dtypes
from nputwin.formats.dtypes import Array
from nputwin.sip import arguments
from nputwin.sip.arguments import COMPLEX, REAL, SipError, array_of, complex_type, count, operands, scalar
from nputwin.sip.calling import from_packed, from_pairs, packed, pairs, run
from nputwin.sip.transforms import slices

_MOST_TAPS = 16  # of AscendSiP's sinc interpolation
_LEAST_EXPANSION = 48  # columns, for two rows of two taps
_WINDOW_TYPES = (dtypes.float32, dtypes.float16, dtypes.bfloat16)


def convolve(signal: Any, kernel: Any) -> Array:
    """The middle n elements of each complex row's convolution with a real kernel of the same precision."""
    signal = array_of("convolve", "signal", signal)
    dtype = complex_type(signal)
    types = (dtype, REAL if dtype == COMPLEX else "float16")
    return from_pairs(run("Convolve", *map(pairs, operands("convolve", types, "bn k", signal=signal, kernel=kernel))))


def _with_rows_apart(table: Array) -> Array:
    """An expanded table of two axes with the three that it stands for. Any other table stays as it is.

    AscendSiP is told the number of taps. Here the zeros and the shifted copies show it.
    """
    if table.ndim != 2 or len(table) != 4 or table.shape[1] < _LEAST_EXPANSION or table.dtype != REAL:
        return table
    for width in range(12, 2 * _MOST_TAPS + 9, 4):
        if table.shape[1] % (2 * width) == 0:
            apart = table.reshape(4, -1, width)
            expanded = np.zeros_like(apart)
            for shift, part in np.ndindex(4, 2):
                expanded[shift, part::2, 2 * shift + part : 2 * shift + width - 8 : 2] = apart[0, ::2, :-8:2]
            if np.array_equal(apart, expanded, equal_nan=True):
                return apart
    raise SipError(
        f"interpolation_by_sinc: a table {list(table.shape)} is read as AscendSiP's expansion, but lacks its zeros "
        "and shifted copies; pass it as [4, 2 * rows, 2 * taps + 8]"
    )


def interpolation_by_sinc(x: Any, table: Any, pos_floor: Any, pos_to_tab_index: Any) -> Array:
    """For each position, the samples around `pos_floor`, weighted by row `pos_to_tab_index` of the table.

    The table is `[rows, taps]`, or AscendSiP's expansion of that: `[4, 2 * rows, 2 * taps + 8]`, with or without its
    last two axes merged.
    """
    routine = "interpolation_by_sinc"
    table = _with_rows_apart(array_of(routine, "table", table))
    if table.ndim == 3 and len(table) == 4 and table.shape[1] % 2 == table.shape[2] % 2 == 0:
        table = table[0, ::2, :-8:2]
    given = {"x": x, "table": table, "pos_floor": pos_floor, "pos_to_tab_index": pos_to_tab_index}
    x, table, positions, rows = operands(routine, (COMPLEX, REAL, "int32", "int16"), "bn qt bm bm", **given)
    if table.shape[1] % 2:
        raise SipError(f"{routine}: the table must have an even number of taps, not {table.shape[1]}")
    for row in (rows.min(), rows.max()):
        if not 0 <= int(row) < len(table):
            raise SipError(f"{routine}: pos_to_tab_index holds {row}, but the table has {len(table)} rows")
    return from_packed(run("InterpolationBySinc", packed(x), table, positions, rows))


def swap_last2_axes(x: Any) -> Array:
    """The transpose of a complex64 matrix, or of each in a batch, as a new array."""
    return from_packed(run("SwapLast2Axes", packed(slices("swap_last2_axes", x))))


def kaiser_window(length: int, periodic: bool = True, beta: float = 12.0, *, dtype: Any = "float32") -> Array:
    """A Kaiser window in float32, float16 or bfloat16."""
    from scipy.special import i0e  # slow to import

    length, shape = count("kaiser_window", length=length), abs(float(scalar("kaiser_window", "float64", beta=beta)))
    try:
        target = dtypes.as_dtype(dtype)
    except InvalidInput:
        target = None
    if target not in _WINDOW_TYPES or target is None:
        message = f"kaiser_window: dtype must be float32, float16 or bfloat16, not {dtype!r}"
        raise SipError(message, arguments.UNSUPPORTED_DATA_TYPE)
    places = np.linspace(-1, 1, length, endpoint=not periodic) if length > 1 else np.zeros(1)
    heights = shape * np.sqrt(1 - places**2)
    # The scaled Bessel function, since the plain one overflows for a large beta.
    return casts.cast(i0e(heights) / i0e(shape) * np.exp(heights - shape), dtypes.float64, target)
