"""Fourier transforms and the mel scale. The last axis of a signal holds its real part, and any imaginary part."""

import math
from functools import partial

import numpy as np

from nputwin.dialects.onnx.schema import dialect, dtype_of
from nputwin.formats import dtypes
from nputwin.formats.dtypes import Array
from nputwin.graph.dims import Dim, may_be_at_most
from nputwin.graph.types import TensorType
from nputwin.lang import functions as fn
from nputwin.lang.checks import checked_axis, may_match, require
from nputwin.lang.static import scalar_of
from nputwin.lang.tensor import Tensor, cast, constant, round_to, widen
from nputwin.library import spatial


def _fourier(x: Array, length: Array, *, axis: int, inverse: bool, onesided: bool) -> Array:
    signal = (np.ascontiguousarray(x).view(f"c{2 * x.itemsize}") if x.shape[-1] == 2 else x)[..., 0]
    transform = getattr(np.fft, "i" * inverse + "r" * onesided + "fft")
    result = transform(signal, length.item(), axis)
    return np.stack([result] if inverse and onesided else [result.real, result.imag], -1).astype(x.dtype)


def _transformed(x: Tensor, length: Dim, axis: int, inverse: bool, onesided: bool) -> Tensor:
    """x is wide, and `axis` counts from the front."""
    parts = int(x.shape[-1])
    require(parts in (1, 2), "a signal's last axis must have extent 1 or 2", signal=x)
    rule = f"a one-sided {'inverse takes a complex' if inverse else 'transform takes a real'} signal"
    require(not onesided or parts == 1 + inverse, rule, signal=x)
    require(may_be_at_most(1, length), "the transform's length must be positive", signal=x, length=length)
    bins = length // 2 + 1 if onesided and not inverse else length
    shape = (*x.shape[:axis], bins, *x.shape[axis + 1 : -1], 1 if onesided and inverse else 2)
    function = partial(_fourier, axis=axis, inverse=inverse, onesided=onesided)
    return fn.call(function, [x, fn.from_dims([length])], [TensorType(x.dtype, shape)])[0]


@dialect.operator("DFT", since=17)
def dft_by_attribute(
    x: Tensor, dft_length: Tensor | None = None, *, axis: int = 1, inverse: bool = False, onesided: bool = False
) -> Tensor:
    axis = checked_axis(axis, x.rank, x=x)
    require(axis < x.rank - 1, "axis cannot be the last, which holds the parts of a number", x=x, axis=axis)
    natural = 2 * (x.shape[axis] - 1) if inverse and onesided else x.shape[axis]
    length = natural if dft_length is None else scalar_of(dft_length)
    return round_to(_transformed(widen(x), length, axis, inverse, onesided), x.dtype)


@dialect.operator("DFT", since=20)
def dft(
    x: Tensor,
    dft_length: Tensor | None = None,
    axis: Tensor | None = None,
    *,
    inverse: bool = False,
    onesided: bool = False,
) -> Tensor:
    along = -2 if axis is None else scalar_of(axis)
    return dft_by_attribute(x, dft_length, axis=along, inverse=inverse, onesided=onesided)


@dialect.operator("STFT")
def short_time_fourier_transform(
    signal: Tensor,
    frame_step: Tensor,
    window: Tensor | None = None,
    frame_length: Tensor | None = None,
    *,
    onesided: bool = True,
) -> Tensor:
    signal = signal[..., None] if signal.rank == 2 else signal  # as PyTorch exports it, and ONNX Runtime takes it
    require(signal.rank == 3, "signal must be [batch, length, 1 or 2]", signal=signal)
    natural = signal.shape[1] if window is None else window.size
    length, step = int(natural if frame_length is None else scalar_of(frame_length)), int(scalar_of(frame_step))
    fits = min(length, step) >= 1 and may_be_at_most(length, signal.shape[1])
    rule = "a frame's step and length must be positive, and it must fit in the signal"
    require(fits, rule, signal=signal, frame_step=step, frame_length=length)
    frames = spatial.windows(widen(signal), [length], [step], [1])
    if window is not None:
        require(may_match(window.shape, (length,)), "window must be as long as a frame", window=window, length=length)
        frames = frames * widen(window)[:, None]
    return round_to(_transformed(frames, length, 2, False, onesided), signal.dtype)


@dialect.operator("MelWeightMatrix")
def mel_weight_matrix(
    num_mel_bins: Tensor,
    dft_length: Tensor,
    sample_rate: Tensor,
    lower_edge_hertz: Tensor,
    upper_edge_hertz: Tensor,
    *,
    output_datatype: int = 1,
) -> Tensor:
    bands, length, rate = (int(scalar_of(x)) for x in (num_mel_bins, dft_length, sample_rate))
    lower, upper = (float(scalar_of(x)) for x in (lower_edge_hertz, upper_edge_hertz))
    sizes = {"num_mel_bins": bands, "dft_length": length, "sample_rate": rate}
    require(min(sizes.values()) >= 1, "num_mel_bins, dft_length and sample_rate must be positive", **sizes)
    fits = 0 <= lower <= upper < math.inf and (length + 1) * upper // rate <= length // 2 + 1
    require(fits, "the edges must rise from 0 to at most half the sample rate", lower=lower, upper=upper, **sizes)
    # The standard's tests put each corner on a whole bin, and stop one step short of the upper edge.
    mels = np.linspace(math.log1p(lower / 700), math.log1p(upper / 700), bands + 2, endpoint=False)
    corners = constant((length + 1) * 700 * np.expm1(mels) // rate)
    left, centre, right = corners[:-2], corners[1:-1], corners[2:]
    bins = cast(fn.arange(length // 2 + 1), dtypes.float64)[:, None]
    slopes = fn.where(bins < centre, (bins - left) / (centre - left), (right - bins) / (right - centre))
    return round_to(fn.where(fn.equal(bins, centre), 1, fn.maximum(slopes, 0)), dtype_of(output_datatype))
