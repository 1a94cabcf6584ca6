"""What the detection operators share: boxes, taken apart into one span for each direction."""

from collections.abc import Sequence
from typing import NamedTuple

from nputwin.dialects.ascend.common import FLOATS
from nputwin.graph.dims import may_equal
from nputwin.lang import functions as fn
from nputwin.lang.checks import may_match, require, require_dtype
from nputwin.lang.tensor import Tensor, widen


class Span(NamedTuple):
    """Where boxes start and end in one direction."""

    low: Tensor
    high: Tensor

    @classmethod
    def around(cls, centre: Tensor, size: Tensor) -> "Span":
        return cls(centre - size * 0.5, centre + size * 0.5)

    @property
    def centre(self) -> Tensor:
        return (self.low + self.high) * 0.5

    @property
    def size(self) -> Tensor:
        return self.high - self.low

    def shared_with(self, other: "Span") -> Tensor:
        """The length that both cover, which is negative if there is a gap."""
        return fn.minimum(self.high, other.high) - fn.maximum(self.low, other.low)

    def joined_with(self, other: "Span") -> Tensor:
        """The length of the least span that holds both."""
        return fn.maximum(self.high, other.high) - fn.minimum(self.low, other.low)


def require_layout(layout: Sequence[int | str], /, **tensors: Tensor) -> None:
    """Each tensor holds floats, and has this rank and those extents that are numbers."""
    require_dtype(FLOATS, **tensors)
    for name, x in tensors.items():
        pairs = zip(x.shape, layout, strict=False)
        fits = x.rank == len(layout) and all(isinstance(wanted, str) or may_equal(dim, wanted) for dim, wanted in pairs)
        require(fits, f"{name} must have the shape [{', '.join(map(str, layout))}]", **{name: x})


def require_pairs(layout: Sequence[int | str], /, **tensors: Tensor) -> None:
    """The same, for two tensors whose boxes go together one by one."""
    require_layout(layout, **tensors)
    first, second = tensors.values()
    require(may_match(first.shape, second.shape), f"{' and '.join(tensors)} must have one shape", **tensors)


def fields(x: Tensor, axis: int, count: int) -> list[Tensor]:
    """Each entry along the axis that holds a box's numbers, in the wide type."""
    return [fn.move_axis(widen(x), axis, 0)[number] for number in range(count)]


def spans(x: Tensor, axis: int, centred: bool = False) -> tuple[Span, Span]:
    """From (x1, y1, x2, y2) along `axis`, or from (x, y, width, height) if `centred`."""
    a, b, c, d = fields(x, axis, 4)
    return (Span.around(a, c), Span.around(b, d)) if centred else (Span(a, c), Span(b, d))


def stack(parts: Sequence[Tensor], axis: int) -> Tensor:
    return fn.concat([fn.unsqueeze(part, axis) for part in parts], axis)
