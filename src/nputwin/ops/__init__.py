"""The core operators, and the NumPy-like language in which lowerings are written."""

from nputwin.ops import banded, elementwise, moves, opaque, reductions

__all__ = ["banded", "elementwise", "moves", "opaque", "reductions"]
