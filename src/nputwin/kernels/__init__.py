"""The kernel families. Each says which groups it `supports`, and `tile`s them into launches of its routines."""

from nputwin.kernels import attention, banded, dot, gather, gemm, map, row
from nputwin.kernels.family import Kernels
from nputwin.kernels.ordered import scan, scatter, sort
from nputwin.kernels.winograd import Winograd

_ANCHORS = {"matmul": True} | dict.fromkeys(["dot", "band_product", "band_update", "scan", "argsort", "scatter"], False)


def cpu_kernels(strict: bool) -> Kernels:
    return Kernels((map, gather, row, Winograd(strict), gemm, dot, banded, scan, sort, scatter), _ANCHORS, attention)
