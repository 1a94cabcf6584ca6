"""The graph that a lowering writes into."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from nputwin.formats import dtypes
from nputwin.formats.dtypes import Array, DType
from nputwin.graph.core import Graph, Value
from nputwin.graph.dims import Assumptions, Undecided
from nputwin.graph.source import SourceNode


class Precision(NamedTuple):
    """How one node treats floats. The default is what the file says; devices often do otherwise."""

    storage: DType | None = None
    """A narrower type in which the device holds float32 tensors."""
    accumulator: DType = dtypes.float32
    """What narrower floats are widened to."""
    saturate: bool = False
    """Whether a result that overflows its type becomes the largest finite value instead of infinity."""


def _no_data(value: Value, directly: bool) -> Array:
    raise Undecided


@dataclass
class Trace:
    """`read_input` gives an input's data when a shape depends on it, or raises `Undecided`."""

    assumptions: Assumptions
    read_input: Callable[[Value, bool], Array] = _no_data
    graph: Graph = field(default_factory=Graph)
    source: SourceNode | None = None
    precision: Precision = field(default_factory=Precision)
    known: dict[Value, Array] = field(default_factory=dict)
    convolve: Callable[..., Any] | None = None
    """For a target that has convolutions of its own: it gives `spatial.convolve`'s result, or None to decline."""
    work: int = 0
    """The operations that computing `known` has taken."""

    @contextmanager
    def active(self) -> Iterator[None]:
        token = _CURRENT.set(self)
        try:
            with self.assumptions.in_force():
                yield
        finally:
            _CURRENT.reset(token)


_CURRENT: ContextVar[Trace] = ContextVar("trace")
current = _CURRENT.get
