"""`winograd`: 3×3 convolutions with a stride of 1, in fewer multiplications than their terms."""

from nputwin.kernels.winograd.tiles import NAME, supports, takes, tile

__all__ = ["NAME", "supports", "takes", "tile"]
