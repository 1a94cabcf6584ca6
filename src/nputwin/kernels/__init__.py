"""The kernel families. Each says which groups it `supports`, and `tile`s them into launches of its routines."""

from nputwin.kernels import attention, banded, dot, gather, gemm, map, row
from nputwin.kernels.family import Kernels
from nputwin.kernels.ordered import scan, scatter, sort, top
from nputwin.kernels.winograd import Winograd

_ANCHORS = {"matmul": True} | dict.fromkeys(["dot", "band_product", "band_update", "scan", "argsort", "scatter"], False)


def cpu_kernels(strict: bool, runs_once: bool = False) -> Kernels:
    """Transforming weights takes longer than a single run gains from it."""
    products = (gemm,) if runs_once else (Winograd(strict), gemm)
    return Kernels((map, gather, row, *products, dot, banded, scan, top, sort, scatter), _ANCHORS, attention)
