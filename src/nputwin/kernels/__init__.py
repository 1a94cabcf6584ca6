"""The kernel families. Each says which groups it `supports`, and `tile`s them into launches of its routines."""

from nputwin.kernels import attention, dot, gather, gemm, map, row
from nputwin.kernels.family import Kernels
from nputwin.kernels.ordered import scan, scatter, sort

_ANCHORS = {"matmul": True, "dot": False, "scan": False, "argsort": False, "scatter": False}
KERNELS = Kernels((map, gather, row, gemm, dot, scan, sort, scatter), _ANCHORS, attention)
