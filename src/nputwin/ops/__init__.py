"""The core operators: each has a type rule and a NumPy reference."""

from nputwin.ops import blas2, complexes, data_movement, elementwise, opaque, reductions, subgraphs, suppression

__all__ = ["blas2", "complexes", "data_movement", "elementwise", "opaque", "reductions", "subgraphs", "suppression"]
