"""The kernel families. Each says which groups it `supports`, and `tile`s them into launches of its routines."""

from nputwin.graph.core import Node
from nputwin.kernels import blas2, dot, gather, gemm, map, row, winograd
from nputwin.kernels.family import Kernels
from nputwin.kernels.ordered import scan, scatter, sort, suppress, top_k

_FAMILIES = (map, gather, row, winograd, gemm, dot, blas2, scan, top_k, sort, scatter, suppress)
_WITH_EPILOGUE = ("matmul", "convolution")
_ALONE = ("dot", "band_product", "band_update", "scan", "argsort", "scatter", "suppress")


def cpu_kernels(strict: bool, runs_once: bool = False) -> Kernels:
    def takes_whole(node: Node) -> bool:
        """Transforming weights takes longer than a single run gains from it."""
        return not runs_once and winograd.takes(node, strict)

    return Kernels(_FAMILIES, dict.fromkeys(_WITH_EPILOGUE, True) | dict.fromkeys(_ALONE, False), takes_whole)
