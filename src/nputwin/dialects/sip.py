"""AscendSiP's routines as operators."""

from nputwin.dialects.operator import Dialect
from nputwin.formats import dtypes
from nputwin.ops.checks import may_match, require, require_dtype
from nputwin.ops.tensor import Tensor, emit

dialect = Dialect("sip", ("sip",))


@dialect.operator("Sdot")
def sdot(x: Tensor, y: Tensor) -> Tensor:
    """The inner product of two float32 vectors."""
    require_dtype([dtypes.float32], x=x, y=y)
    require(x.rank == 1 and may_match(x.shape, y.shape), "x and y must be vectors of one length", x=x, y=y)
    return emit("dot", x, y)
