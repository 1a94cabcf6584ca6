"""What the rest of the runtime asks of an engine."""

from collections.abc import Collection, Sequence
from typing import NamedTuple, Protocol

from nputwin.formats.dtypes import Array
from nputwin.graph.bindings import Bindings
from nputwin.graph.core import Graph


class StepSummary(NamedTuple):
    kernel: str
    result: str
    sources: list[str]
    why_not_compiled: str = ""
    waste: str = ""
    """Work that each run repeats, though its result is mostly known beforehand."""


class Bound(Protocol):
    """A graph with its extents bound. Several threads may run it at once."""

    def run(self, inputs: Sequence[Array], outputs: Sequence[Array | None]) -> list[Array]:
        """Return arrays that nothing else refers to, or those of `outputs` that it could write in place."""

    def summaries(self) -> list[StepSummary]: ...


class Executable(Protocol):
    def bind(self, bindings: Bindings) -> Bound: ...


class Engine(Protocol):
    symbolic: bool
    """Whether one graph should serve many shapes. If not, each shape is lowered anew, with plain numbers."""
    composites: Collection[str]
    """Those that its graphs may hold whole."""

    def prepare(self, graph: Graph) -> Executable: ...
