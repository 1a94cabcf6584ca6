"""LiteRT's Python package, as far as running a model goes."""

from nputwin.compat.ai_edge_litert import interpreter

__all__ = ["interpreter"]
__version__ = "2.4.1"  # The release whose interface this copies.
