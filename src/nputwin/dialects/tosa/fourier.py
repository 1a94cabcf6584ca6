"""TOSA's Fourier transforms."""

from collections.abc import Callable

import numpy as np

from nputwin.dialects.tosa.rules import expect_in_level, operator
from nputwin.formats.dtypes import Array
from nputwin.graph.types import TensorType
from nputwin.lang import functions as fn
from nputwin.lang.checks import may_match, require
from nputwin.lang.tensor import Tensor


def _transform(function: Callable[..., Array], parts: list[Tensor], is_half: bool = False) -> list[Tensor]:
    """`function` takes the parts in float64, and gives a complex spectrum."""
    batch, height, width = parts[0].shape
    extents = [int(height), int(width)]
    expect_in_level("kernel", extents=extents)
    require(all(n.bit_count() == 1 for n in extents), "the height and width must be powers of two", input=parts[0])

    def split(*arrays: Array) -> tuple[Array, Array]:
        spectrum = function(*(x.astype(np.float64) for x in arrays))
        return spectrum.real.astype(arrays[0].dtype), spectrum.imag.astype(arrays[0].dtype)

    return fn.call(
        split, parts, [TensorType(parts[0].dtype, (batch, height, width // 2 + 1 if is_half else width))] * 2
    )


@operator("FFT2D")
def fft(input_real: Tensor, input_imag: Tensor, *, inverse: bool, local_bound: bool) -> list[Tensor]:
    rule = "both inputs must have one shape"
    require(may_match(input_real.shape, input_imag.shape), rule, input_real=input_real, input_imag=input_imag)

    def spectrum(real: Array, imaginary: Array) -> Array:
        x = np.stack([real, imaginary], -1).view(np.complex128)[..., 0]
        return np.fft.ifft2(x, norm="forward") if inverse else np.fft.fft2(x)  # neither direction is scaled

    return _transform(spectrum, [input_real, input_imag])


@operator("RFFT2D")
def real_fft(input_real: Tensor, *, local_bound: bool) -> list[Tensor]:
    return _transform(np.fft.rfft2, [input_real], is_half=True)
