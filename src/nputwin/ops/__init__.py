"""The core operators, and the NumPy-like language in which lowerings are written."""

from nputwin.ops import banded, complexes, elementwise, moves, opaque, reductions

__all__ = ["banded", "complexes", "elementwise", "moves", "opaque", "reductions"]
