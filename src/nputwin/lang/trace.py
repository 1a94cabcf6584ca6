"""The graph that a lowering or a rewrite rule writes into."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from nputwin.errors import Error, InvalidModel
from nputwin.formats.dtypes import Array
from nputwin.formats.precision import Precision
from nputwin.graph.assumptions import Assumptions
from nputwin.graph.core import Graph, Value
from nputwin.graph.dims import Undecided
from nputwin.graph.source import SourceNode


def _no_data(value: Value, directly: bool) -> Array:
    raise Undecided


@dataclass
class Trace:
    """`read_input` gives an input's data when a shape depends on it, or raises `Undecided`."""

    assumptions: Assumptions = field(default_factory=Assumptions)
    read_input: Callable[[Value, bool], Array] = _no_data
    composites: Collection[str] = ()
    """Those that the graph's consumer takes whole. Any other is written as its body."""
    precision: Precision = field(default_factory=Precision)
    blame: type[Error] = InvalidModel
    """The error for a broken rule. In a run, where the model has passed its checks, the inputs are at fault."""
    graph: Graph = field(default_factory=Graph)
    source: SourceNode | None = None
    rounded: dict[Value, Value] = field(default_factory=dict)
    """What float32 values become in the device's storage."""
    unrounded: dict[Value, Value] = field(default_factory=dict)
    """The reverse. Shapes are computed from these, as a device's compiler computes them."""
    within_limits: set[object] = field(default_factory=set)
    """The shapes and ranks that have been found so."""
    known: dict[Value, Array] = field(default_factory=dict)
    work: int = 0
    """The operations that computing `known` has taken."""

    @contextmanager
    def active(self) -> Iterator[None]:
        with self.writing(), self.assumptions.in_force():
            yield

    @contextmanager
    def writing(self) -> Iterator[None]:
        """As `active`, but `==` on extents compares them as written."""
        token = _CURRENT.set(self)
        try:
            yield
        finally:
            _CURRENT.reset(token)


_CURRENT: ContextVar[Trace] = ContextVar("trace")
current = _CURRENT.get

SHARES_CACHES = ContextVar("shares_caches", default=False)
"""Whether the run gives caches as both inputs and outputs. Their unfilled places then keep what they held."""
