"""Writers of the operators that combine many elements into one."""

import math

from nputwin.errors import Unsupported
from nputwin.export.builder import Builder, Wire
from nputwin.export.data_movement import ordered
from nputwin.export.writers import carrier, widely, writes
from nputwin.formats import dtypes
from nputwin.graph.core import Node

_REDUCTIONS = {"add": "ReduceSum", "multiply": "ReduceProd", "maximum": "ReduceMax", "minimum": "ReduceMin"}
_SCANS = {"add": "CumSum", "multiply": "CumProd"}


def _any(op: Builder, x: Wire, axes: tuple[int, ...]) -> Wire:
    return op("Less", 0, op.over_axes("ReduceSum", op.cast(x, dtypes.float32), axes))


@writes("reduce")
def _reduce(op: Builder, node: Node, x: Wire, *, combine: str, axes: tuple[int, ...]) -> Wire:
    if combine in ("and", "or"):
        return _any(op, x, axes) if combine == "or" else op("Not", _any(op, op("Not", x), axes))
    if combine in ("add", "multiply"):
        terms = x if x.dtype.is_float else op.cast(x, dtypes.int64)  # a runtime may saturate, where ours wrap
        return op.cast(op.over_axes(_REDUCTIONS[combine], terms, axes), x.dtype)
    extreme = op.cast(op.over_axes(_REDUCTIONS[combine], ordered(op, x), axes), x.dtype)
    if x.dtype.is_float:  # ONNX does not say that NaN wins
        return op("Where", _any(op, op("IsNaN", x), axes), math.nan, extreme)
    return op("Add", extreme, 1 << 63) if x.dtype is dtypes.uint64 else extreme


@writes("scan")
def _scan(op: Builder, node: Node, x: Wire, *, combine: str, axis: int) -> Wire:
    if combine not in _SCANS:
        raise Unsupported(f"standard ONNX has no running {combine}")
    return op.cast(op(_SCANS[combine], widely(op, x), op.constant(axis)), x.dtype)


@writes("matmul", "dot")
def _product(op: Builder, node: Node, a: Wire, b: Wire, **attributes: object) -> Wire:
    """Attributes only guide the choice of a kernel."""
    dtype = carrier(node.output.dtype)
    return op.cast(op("MatMul", *(widely(op, op.cast(x, dtype)) for x in (a, b))), dtype)
