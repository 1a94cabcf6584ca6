"""The kernel families. Each says which groups it `supports`, and `tile`s them into launches of its routines."""

from nputwin.kernels import attention, dot, gather, gemm, map, row
from nputwin.kernels.family import Kernels
from nputwin.kernels.ordered import scan, scatter, sort
from nputwin.kernels.winograd import Winograd

_ANCHORS = {"matmul": True, "dot": False, "scan": False, "argsort": False, "scatter": False}


def cpu_kernels(strict: bool) -> Kernels:
    return Kernels((map, gather, row, Winograd(strict), gemm, dot, scan, sort, scatter), _ANCHORS, attention)
