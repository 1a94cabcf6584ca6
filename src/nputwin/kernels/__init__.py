"""The kernel families. Each says which groups it `supports`, and `tile`s them into launches of its routines."""

from nputwin.kernels import dot, gather, gemm, map, row
from nputwin.kernels.family import Family

FAMILIES: tuple[Family, ...] = (map, gather, row, gemm, dot)

ANCHORS: dict[str, Family] = {"matmul": gemm, "dot": dot}
"""The core operators that a family computes whole."""

TAKES_AN_EPILOGUE = ("matmul",)
