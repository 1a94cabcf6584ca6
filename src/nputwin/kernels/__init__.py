"""The kernel families. Each says which groups it `supports`, and `tile`s them into launches of its routines."""

from nputwin.kernels import attention, dot, gather, gemm, map, row
from nputwin.kernels.family import Kernels

KERNELS = Kernels((map, gather, row, gemm, dot), {"matmul": True, "dot": False}, attention)
