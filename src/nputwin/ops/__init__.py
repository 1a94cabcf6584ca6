"""The core operators, and the NumPy-like language in which lowerings are written."""

from nputwin.ops import elementwise, moves, opaque, reductions

__all__ = ["elementwise", "moves", "opaque", "reductions"]
