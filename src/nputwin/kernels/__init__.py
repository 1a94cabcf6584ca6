"""The kernel families. Each says which groups it `supports`, and `tile`s them into launches of its routines."""

from nputwin.kernels import dot, gather, gemm, map, row
from nputwin.kernels.family import Family

FAMILIES: tuple[Family, ...] = (map, gather, row, gemm, dot)

ANCHORS = {"matmul": True, "dot": False}
"""The core operators that a family computes whole, and whether it fuses the elementwise work after them."""
