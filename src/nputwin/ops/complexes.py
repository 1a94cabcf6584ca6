"""Elementwise core operators on complex64 numbers that are packed into uint64, with the real part in the low half.

They spare a kernel from parting the halves and joining them again, which is slower than memory.
"""

import numpy as np

from nputwin.formats.dtypes import Array
from nputwin.ops.core import define


def _parts(x: Array) -> list[Array]:
    return [half.astype(np.uint32).view(np.float32) for half in (x, x >> np.uint64(32))]


def _packed(real: Array, imaginary: Array) -> Array:
    low, high = (part.view(np.uint32).astype(np.uint64) for part in (real, imaginary))
    return low | high << np.uint64(32)


@define("complex_add", "elementwise", lambda x, y: x)
def complex_add(x: Array, y: Array) -> Array:
    return _packed(*map(np.add, _parts(x), _parts(y)))


@define("complex_multiply", "elementwise", lambda x, y: x)
def complex_multiply(x: Array, y: Array) -> Array:
    """Each of the four products is rounded."""
    (a, b), (c, d) = _parts(x), _parts(y)
    return _packed(a * c - b * d, a * d + b * c)
