"""Pooling of channels-last images."""

from collections.abc import Sequence

from nputwin.graph.dims import Shape
from nputwin.graph.types import TensorType
from nputwin.lang.composites import composite
from nputwin.lang.tensor import Tensor, widen
from nputwin.library import spatial
from nputwin.library.geometry import Geometry, without_idle_taps
from nputwin.library.spatial import Padding
from nputwin.ops.reductions import identity

_Ints = tuple[int, ...]


def pool(
    combine: str, x: Tensor, kernel: Sequence[int], strides: Sequence[int], dilations: Sequence[int], padding: Padding
) -> Tensor:
    """The "add", "maximum" or "minimum" of each window, in the wide type. Padding never counts."""
    x = widen(x)
    stated = Geometry(list(kernel), list(strides), list(dilations), list(padding))
    kernel, _, _, padding = without_idle_taps(x.shape[1:-1], stated)
    padded = spatial.pad(x, [(0, 0), *padding, (0, 0)], identity(combine, x.dtype))
    shape = (x.shape[0], *spatial.window_positions(padded, kernel, strides, dilations), x.shape[-1])
    window = {"kernel": tuple(kernel), "strides": tuple(strides), "dilations": tuple(dilations)}
    return pooling(padded, combine=combine, shape=shape, **window)


@composite(lambda x, *, shape, **attributes: TensorType(x.dtype, shape))
def pooling(x: Tensor, *, combine: str, kernel: _Ints, strides: _Ints, dilations: _Ints, shape: Shape) -> Tensor:
    """Every window lies inside x."""
    return spatial.fold_taps(combine, spatial.windows(x, kernel, strides, dilations), kernel).reshape(*shape)
