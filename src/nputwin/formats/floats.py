"""Floating-point formats narrower than float32: what each code means."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray

Rounding = Literal["rint", "round", "floor", "ceil", "trunc"]
"""CANN's names: `rint` is half to even and `round` is half away from zero."""


class FloatFormat:
    """A format of at most 16 bits, described by the value of each code."""

    bits: int
    nan_code: int | None = None
    infinity_code: int | None = None
    has_negative_zero = True
    nearest: Rounding = "rint"

    def _magnitudes(self) -> NDArray[np.float64]:
        """The value of each code that has no sign bit."""
        raise NotImplementedError

    @property
    def sign_bit(self) -> int:
        return 1 << (self.bits - 1)

    @cached_property
    def values(self) -> NDArray[np.float64]:
        """The value of every code."""
        magnitudes = self._magnitudes()
        if not self.sign_bit:
            return magnitudes
        values = np.concatenate([magnitudes, -magnitudes])
        if not self.has_negative_zero:
            values[self.sign_bit] = np.nan
        return values

    @cached_property
    def ladder(self) -> NDArray[np.intp]:
        """The codes of the finite magnitudes, from the smallest value to the largest."""
        magnitudes = self._magnitudes()
        return np.argsort(magnitudes)[: np.isfinite(magnitudes).sum()]

    @property
    def largest(self) -> float:
        return float(self.values[self.ladder[-1]])

    @property
    def beyond(self) -> float:
        """The value that would follow the largest. What rounds to it has overflowed."""
        return 2 * self.largest - float(self.values[self.ladder[-2]])

    def overflow_code(self, saturate: bool) -> int:
        """The code, less its sign, for a magnitude that does not fit."""
        special = self.nan_code if self.infinity_code is None else self.infinity_code
        return int(self.ladder[-1]) if saturate or special is None else special


@dataclass
class Minifloat(FloatFormat):
    """Sign, biased exponent and mantissa, with subnormals.

    `specials` is "ieee" (the top exponent holds infinity and NaN), "fn" (the top code is NaN),
    "fnuz" (the code of negative zero is NaN) or "none".
    """

    exponent_bits: int
    mantissa_bits: int
    bias: int
    specials: Literal["ieee", "fn", "fnuz", "none"]

    def __post_init__(self) -> None:
        self.bits = 1 + self.exponent_bits + self.mantissa_bits
        if self.specials == "ieee":
            self.infinity_code = self.sign_bit - (1 << self.mantissa_bits)
            self.nan_code = self.infinity_code + (1 << (self.mantissa_bits - 1))
        elif self.specials == "fn":
            self.nan_code = self.sign_bit - 1
        elif self.specials == "fnuz":
            self.nan_code, self.has_negative_zero = self.sign_bit, False

    def _magnitudes(self) -> NDArray[np.float64]:
        exponent, mantissa = np.divmod(np.arange(self.sign_bit), 1 << self.mantissa_bits)
        significand = mantissa + np.where(exponent > 0, 1 << self.mantissa_bits, 0)
        magnitudes = significand * 2.0 ** (np.maximum(exponent, 1) - self.bias - self.mantissa_bits)
        if self.infinity_code is not None:
            magnitudes[self.infinity_code :] = np.nan
            magnitudes[self.infinity_code] = np.inf
        elif self.specials == "fn":
            magnitudes[-1] = np.nan
        return magnitudes


class HiFloat8(FloatFormat):
    """Huawei's tapered format: a prefix gives the widths of the exponent and the mantissa."""

    bits, nan_code, infinity_code, has_negative_zero, nearest = 8, 0x80, 0x6F, False, "round"

    FIELDS = ((0b0001, 0, 3), (0b001, 1, 3), (0b01, 2, 3), (0b10, 3, 2), (0b11, 4, 1))
    """Prefix, exponent bits and mantissa bits. The exponent is a sign, then a magnitude whose leading 1 is hidden."""

    SUBNORMAL_BIAS = 23
    """Codes 1 to 7 are 2 ** (code - 23)."""

    def _magnitudes(self) -> NDArray[np.float64]:
        magnitudes = np.zeros(128)
        magnitudes[1:8] = 2.0 ** (np.arange(1, 8) - self.SUBNORMAL_BIAS)
        for prefix, exponent_bits, mantissa_bits in self.FIELDS:
            rest = np.arange(1 << (exponent_bits + mantissa_bits))
            field, mantissa = np.divmod(rest, 1 << mantissa_bits)
            hidden = (1 << exponent_bits) // 2
            exponent = np.where(field < hidden, field + hidden, -field)
            magnitudes[prefix * rest.size + rest] = (1 + mantissa / (1 << mantissa_bits)) * 2.0**exponent
        magnitudes[self.infinity_code] = np.inf
        return magnitudes

    @property
    def beyond(self) -> float:
        return 1.5 * self.largest


class PowerOfTwo(FloatFormat):
    """E8M0, the scale of an MX block: 2 ** (code - 127), with no sign and no zero."""

    bits, nan_code, nearest = 8, 0xFF, "round"

    @property
    def sign_bit(self) -> int:
        return 0

    def _magnitudes(self) -> NDArray[np.float64]:
        return np.append(2.0 ** np.arange(-127, 128), np.nan)

    @property
    def beyond(self) -> float:
        return 2 * self.largest
