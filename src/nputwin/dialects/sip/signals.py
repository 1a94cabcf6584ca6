"""Filtering, interpolation and transposing."""

from nputwin.dialects.sip.common import Numbers, dialect
from nputwin.formats import dtypes
from nputwin.lang import functions as fn
from nputwin.lang.checks import may_end_with, require, require_dtype
from nputwin.lang.tensor import Tensor, cast, round_to, widen
from nputwin.library import spatial


@dialect.operator("Convolve")
def convolve(signal: Tensor, kernel: Tensor) -> Tensor:
    """The middle of each row's convolution with a real kernel. The signal is `[batch, n, 2]`."""
    require_dtype([dtypes.float32, dtypes.float16], signal=signal, kernel=kernel)
    fits = signal.rank == 3 and may_end_with(signal.shape, (2,)) and kernel.rank == 1
    require(fits, "signal must be rows of pairs, and kernel a vector", signal=signal, kernel=kernel)
    (batch, length, _), taps = signal.shape, int(kernel.size)
    # A row is filtered as 2n real numbers, with taps two apart.
    padding = [(0, 0), (taps // 2 * 2, (taps - 1) // 2 * 2), (0, 0)]
    windows = spatial.windows(spatial.pad(widen(signal).reshape(batch, 2 * length, 1), padding), [taps], [1], [2])
    sums = fn.reduce_sum(windows[..., 0] * fn.flip(widen(kernel), 0), -1)
    return round_to(sums, signal.dtype).reshape(*signal.shape)


@dialect.operator("InterpolationBySinc")
def interpolation_by_sinc(x: Tensor, table: Tensor, positions: Tensor, rows: Tensor) -> Tensor:
    """Weigh the samples of packed x around each position by a row of the table. Samples past an end repeat it."""
    require_dtype([dtypes.uint64], x=x)
    require_dtype([dtypes.float32], table=table)
    require(all(t.rank == 2 for t in (x, table, positions, rows)), "every operand must be a matrix")
    taps = table.shape[1]
    places = cast(positions, dtypes.int64)[..., None] + (fn.arange(taps) - (taps // 2 - 1))
    samples = fn.gather(x, fn.arange(x.shape[0])[:, None, None], fn.clip(places, 0, x.shape[1] - 1), wrap=False)
    return (Numbers.of(samples) * Numbers.of(fn.gather(table, rows, wrap=False))).sum().stored_as(x.dtype)


@dialect.operator("SwapLast2Axes")
def swap_last2_axes(x: Tensor) -> Tensor:
    return fn.move_axis(x, -1, -2)
