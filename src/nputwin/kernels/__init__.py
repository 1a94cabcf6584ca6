"""The kernel families. Each says which groups it `supports`, and `tile`s them into launches of its routines."""

from nputwin.formats.dtypes import float32
from nputwin.graph.core import Graph, Node
from nputwin.jit.compiler import Routine
from nputwin.jit.target import Target
from nputwin.kernels import blas2, dot, gather, gemm, map, row, winograd
from nputwin.kernels.blocks import Blocks
from nputwin.kernels.family import Kernels
from nputwin.kernels.gemm.micro import Multiply, register_block
from nputwin.kernels.gemm.routine import Gemm
from nputwin.kernels.ordered import scan, scatter, sort, suppress, top_k
from nputwin.kernels.row_tables import FillTables
from nputwin.ops.core import beneath_views, is_stored

_FAMILIES = (map, gather, row, winograd, gemm, dot, blas2, scan, top_k, sort, scatter, suppress)
_WITH_EPILOGUE = ("matmul", "convolution")
_ALONE = ("dot", "band_product", "band_update", "scan", "argsort", "scatter", "suppress")


def cpu_kernels(strict: bool, runs_once: bool = False) -> Kernels:
    def takes_whole(node: Node) -> bool:
        """Transforming weights takes longer than a single run gains from it."""
        return not runs_once and winograd.takes(node, strict)

    return Kernels(_FAMILIES, dict.fromkeys(_WITH_EPILOGUE, True) | dict.fromkeys(_ALONE, False), takes_whole)


def likely_routines(graph: Graph, target: Target) -> list[Routine]:
    """Those that a plan of this graph will almost surely need, so that they can be compiled while it is made."""
    products = [node for node in graph.nodes if node.op in _WITH_EPILOGUE]
    routines: list[Routine] = [Blocks(), FillTables(), *[Gemm()] * bool(products)]
    if any(
        x.inputs[0].dtype is float32 and beneath_views(x.inputs[1]).dtype is float32 and is_stored(x.inputs[1])
        for x in products
    ):
        routines.append(Multiply(float32, float32, float32, True, "packed", register_block(target, float32)))
    return routines
