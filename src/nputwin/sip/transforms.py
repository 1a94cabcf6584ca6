"""Fourier transforms, by SciPy. Neither direction is scaled: a direction is only the sign of the exponent."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nputwin.formats.dtypes import Array
from nputwin.jit.quota import available_threads
from nputwin.sip.arguments import COMPLEX, REAL, SipError, array_of, count, operands, option, scalar

_FUNCTIONS = {
    "c2c": ("fftn", "ifftn"),
    "c2c_separated": ("fftn", "ifftn"),
    "r2c": ("rfftn", "ihfftn"),
    "c2r": ("hfftn", "irfftn"),
}
_DIRECTIONS = ("forward", "inverse")
_RANKS = (1, 2, 3)


class FftPlan:
    """A transform of fixed type and shape, to be called on `[batch, *sizes]`, or on `[size, batch]` if `vertical`.

    `kind` is "c2c", "c2c_separated", "r2c" or "c2r". Without a `batch` the data has no such axis. A half spectrum
    has `size // 2 + 1` in place of the last size.
    """

    def __init__(
        self, kind: str, sizes: int | Sequence[int], *, direction: str = "forward", batch: int | None = None,
        vertical: bool = False,
    ) -> None:  # fmt: skip
        self._kind = option("FftPlan", _FUNCTIONS, kind=kind)
        self._routine = routine = f"fft_{kind}"
        self._is_inverse = option(routine, _DIRECTIONS, direction=direction) == "inverse"
        self._sizes = [count(routine, size=size) for size in (sizes if isinstance(sizes, Sequence) else [sizes])]
        rank = option(routine, _RANKS[:1] if vertical else _RANKS, rank=len(self._sizes))
        batches = [] if batch is None else [count(routine, batch=batch)]
        extents = [*self._sizes[:-1], self._sizes[-1] // 2 + 1] if kind == "c2r" else self._sizes
        self._shape = (*extents, *batches) if vertical else (*batches, *extents)
        self._axes = [0] if vertical else list(range(-rank, 0))

    def __call__(self, *data: Any) -> Any:
        """The transform of one array, or for "c2c_separated" the two parts of that of a real and an imaginary one."""
        import scipy.fft  # slow to import

        is_separated = self._kind == "c2c_separated"
        names = ("real", "imag") if is_separated else ("x",)
        if len(data) != len(names):
            raise SipError(f"{self._routine}: takes {' and '.join(names)}, but was given {len(data)} arrays")
        dtype, arrays = REAL if is_separated or self._kind == "r2c" else COMPLEX, []
        for name, item in zip(names, data, strict=True):
            arrays.append(x := array_of(self._routine, name, item))
            if (x.dtype.name, x.shape) != (dtype, self._shape):
                found = f"{x.dtype}{list(x.shape)}"
                raise SipError(f"{self._routine}: {name} must be {dtype}{list(self._shape)}, not {found}")
        x = np.stack(arrays, -1).view(COMPLEX)[..., 0] if is_separated else arrays[0]
        transform = getattr(scipy.fft, _FUNCTIONS[self._kind][self._is_inverse])
        unscaled = "forward" if self._is_inverse else "backward"
        result = transform(x, self._sizes, self._axes, unscaled, workers=available_threads())
        return (result.real.copy(), result.imag.copy()) if is_separated else result


def _transform(
    kind: str, data: Sequence[Any], direction: str, rank: int, vertical: bool, size: int | None = None
) -> Any:
    routine = f"fft_{kind}"
    shape = array_of(routine, "real" if len(data) > 1 else "x", data[0]).shape
    if len(shape) - option(routine, _RANKS[:1] if vertical else _RANKS, rank=rank) not in (0, 1):
        raise SipError(f"{routine}: the data must have {rank} or {rank + 1} axes, not the shape {list(shape)}")
    sizes, batch = (list(shape[:1]), shape[1:]) if vertical else (list(shape[-rank:]), shape[:-rank])
    if kind == "c2r":
        sizes[-1] = 2 * (sizes[-1] - 1) if size is None else size
    return FftPlan(kind, sizes, direction=direction, batch=batch[0] if batch else None, vertical=vertical)(*data)


def fft_c2c(x: Any, *, direction: str = "forward", rank: int = 1, vertical: bool = False) -> Array:
    """Transform the last `rank` axes of complex64 data, or the first axis if `vertical`."""
    return _transform("c2c", [x], direction, rank, vertical)


def fft_c2c_separated(
    real: Any, imag: Any, *, direction: str = "forward", rank: int = 1, vertical: bool = False
) -> tuple[Array, Array]:
    """`fft_c2c` with the real and imaginary parts in float32 arrays of their own."""
    return _transform("c2c_separated", [real, imag], direction, rank, vertical)


def fft_r2c(x: Any, *, direction: str = "forward", rank: int = 1, vertical: bool = False) -> Array:
    """The half spectrum of float32 data."""
    return _transform("r2c", [x], direction, rank, vertical)


def fft_c2r(
    x: Any, size: int | None = None, *, direction: str = "inverse", rank: int = 1, vertical: bool = False
) -> Array:
    """The float32 transform of a half spectrum. `size` is the length of the halved axis, and even by default."""
    return _transform("c2r", [x], direction, rank, vertical, size)


def istft(x: Any, window: Any, hop: int) -> Array:
    """The complex signals whose centred, two-sided short-time transforms are x, `[batch, size, frames]`."""
    import scipy.fft  # slow to import

    x, window = operands("istft", (COMPLEX, REAL), "bnf n", x=x, window=window)
    (_, size, frames), hop = x.shape, count("istft", hop=hop)
    if hop > size:
        raise SipError(f"istft: hop must be at most the window's length, {size}, not {hop}")
    pieces = scipy.fft.ifft(x, axis=1, workers=available_threads())
    pieces *= window[:, None]

    def overlap_add(pieces: Array) -> Array:
        """The output is `[batch, steps, hop]`, and each hop of a piece lands one step further."""
        sums = np.zeros((len(pieces), frames + size // hop, hop), pieces.dtype)
        for step, start in enumerate(range(0, size, hop)):
            part = pieces[:, start : start + hop].transpose(0, 2, 1)
            sums[:, step : step + frames, : part.shape[2]] += part
        return sums.reshape(len(pieces), -1)[:, size // 2 : hop * (frames - 1) + size - size // 2]

    envelope = overlap_add(np.broadcast_to(np.square(window)[:, None], (1, size, frames)))
    if not envelope.all():
        raise SipError(
            f"istft: with a hop of {hop}, the window leaves sample {np.argmin(envelope != 0)} with no weight"
        )
    return overlap_add(pieces) / envelope


def slices(routine: str, x: Any) -> Array:
    """A complex64 matrix, or a batch of them."""
    x = array_of(routine, "x", x)
    return operands(routine, COMPLEX, "mn" if x.ndim == 2 else "bmn", x=x)[0]


def fft_shift(x: Any) -> Array:
    """Roll the last two axes so that element `extent // 2` comes first. This is NumPy's `ifftshift`."""
    return np.fft.ifftshift(slices("fft_shift", x), (-2, -1))


def ifft_shift(x: Any, scale: float = 1) -> Array:
    """Undo `fft_shift`, and multiply by `scale`. This is NumPy's `fftshift`."""
    factor, result = scalar("ifft_shift", REAL, scale=scale), np.fft.fftshift(slices("ifft_shift", x), (-2, -1))
    return result if factor == 1 else np.multiply(result, factor, out=result)
