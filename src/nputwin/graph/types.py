"""The types of values."""

from functools import lru_cache
from typing import NamedTuple

from nputwin.formats.dtypes import Array, DType, as_dtype
from nputwin.graph.dims import Dim, Shape, product

_size = lru_cache(maxsize=1024)(product)


class TensorType(NamedTuple):
    """A tensor of known element type and rank. Every value of a core graph has one."""

    dtype: DType
    shape: Shape

    @classmethod
    def of(cls, array: Array) -> "TensorType":
        return cls(as_dtype(array.dtype), array.shape)

    @property
    def size(self) -> Dim:
        return _size(self.shape)

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"


class PartialType(NamedTuple):
    """What a file declares or inference finds before a run: None stands for whatever is unknown."""

    dtype: DType | None = None
    shape: "tuple[Dim | None, ...] | None" = None
    containers: tuple[str, ...] = ()
    """What holds the tensors, outermost first: "optional" or "sequence". A run has None, or a list of arrays."""

    @property
    def unshaped(self) -> "PartialType":
        return self._replace(shape=None)

    @property
    def plain_shape(self) -> list[int | str | None] | None:
        """The shape with each symbolic extent written out."""
        if self.shape is None:
            return None
        return [dim if dim is None or isinstance(dim, int) else str(dim) for dim in self.shape]

    def __str__(self) -> str:
        extents = "..." if self.shape is None else ", ".join("?" if dim is None else str(dim) for dim in self.shape)
        return " ".join([*(f"{kind} of" for kind in self.containers), f"{self.dtype or '?'}[{extents}]"])


def type_name(dtype: DType, containers: tuple[str, ...] = ()) -> str:
    """As ONNX spells it, such as `tensor(float)`."""
    if containers:
        return f"{'seq' if containers[0] == 'sequence' else containers[0]}({type_name(dtype, containers[1:])})"
    spelt = {"float32": "float", "float64": "double", "float8_e8m0fnu": "float8e8m0"}.get(dtype.name, dtype.name)
    if dtype.bits < 8 and not dtype.coded:
        spelt = spelt.removesuffix("fn")
    return f"tensor({spelt if dtype.coded else spelt.replace('_', '')})"
