"""`winograd`: 3×3 convolutions with a stride of 1, in fewer multiplications than their terms."""

from nputwin.kernels.winograd.tiles import Winograd

__all__ = ["Winograd"]
