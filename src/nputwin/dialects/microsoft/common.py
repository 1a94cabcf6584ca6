"""Checks that ONNX Runtime's operators share. No installed schema makes them."""

from nputwin.errors import Unsupported
from nputwin.formats import dtypes
from nputwin.graph.dims import Dim
from nputwin.lang.checks import may_match, require, require_dtype
from nputwin.lang.tensor import Tensor, widen

BYTES = (dtypes.int8, dtypes.uint8)


def refuse(**features: object) -> None:
    """Each of these inputs is absent, and each of these attributes is off."""
    for name, given in features.items():
        if isinstance(given, Tensor) or given:
            raise Unsupported(f"{name} is not supported")


def require_floats(**tensors: Tensor | None) -> None:
    """Those that are present have one float type."""
    first = next(x for x in tensors.values() if x is not None)
    require_dtype([first.dtype] if first.dtype in dtypes.FLOATS else dtypes.FLOATS, **tensors)


def vector(x: Tensor, length: Dim, name: str) -> Tensor:
    """x in the wide type."""
    require(may_match(x.shape, (length,)), f"{name} must be a vector of {length}", **{name: x})
    return widen(x)


def plus(x: Tensor, bias: Tensor | None, name: str = "bias") -> Tensor:
    """The wide x, plus a vector along its last axis if there is one."""
    require(x.rank or bias is None, f"a scalar cannot take a {name}", x=x)
    return x if bias is None else x + vector(bias, x.shape[-1], name)


def given(**tensors: Tensor | None) -> list[Tensor]:
    """Required inputs that follow an optional one, which a signature cannot state."""
    for name, tensor in tensors.items():
        require(tensor is not None, f"{name} is required")
    return [tensor for tensor in tensors.values() if tensor is not None]
