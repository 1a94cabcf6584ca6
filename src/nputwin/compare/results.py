"""What a comparison or a prediction found."""

import math
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any, Literal, NamedTuple

from nputwin.compare.metrics import Metrics
from nputwin.graph.source import SourceNode

FORMAT_VERSION = 1

Verdict = Literal["ok", "fault", "inconclusive", "unchecked"]


class Cause(NamedTuple):
    kind: str
    text: str


class Element(NamedTuple):
    """The element that is farthest outside its tolerance."""

    position: tuple[int, ...]
    expected: float
    observed: float
    tolerance: float


class ErrorMap(NamedTuple):
    axes: tuple[int, ...]
    """The one or two along which the wrong elements lie least evenly."""
    shares: list[list[float]]
    """Of wrong elements, in each cell of a coarse grid over those axes."""


@dataclass
class Fault:
    wrong: int
    """How many elements rounding does not explain."""
    worst: Element | None
    causes: list[Cause]
    span: list[SourceNode]
    """The nodes between this tensor and the known ones before it, in order."""
    suspects: list[SourceNode]
    """Those of the span that feed no tensor which was found to be right."""
    histogram: list[int] = field(default_factory=list)
    """Elements by their error over their tolerance, in the decades of `DECADES`."""
    map: ErrorMap | None = field(default=None, repr=False)


DECADES = range(-3, 8)
"""Exponents of the bins' upper ends. The last bin has no end."""


@dataclass
class Row:
    """One tensor. An input of the model has no operator, and stands as its own node."""

    node: str
    operator: str
    tensor: str
    precision: str
    shape: tuple[int, ...]
    verdict: Verdict
    own: Metrics | None = None
    accumulated: Metrics | None = None
    excess: float | None = None
    """The largest own error, in tolerances."""
    fault: Fault | None = None
    note: str = ""
    module: str = ""
    """The path of the PyTorch module that the node came from, where the file records one."""
    source: str = ""
    """For a dumped call, the file and line that made it."""
    range: tuple[float, float] | None = None
    """The least and the greatest value, NaN aside."""


@dataclass
class Result:
    model: str
    against: str
    node_count: int
    outputs: list[str]
    rows: list[Row]
    unmatched: list[str] = field(default_factory=list)
    quantised_bits: int | None = None
    """Those of a second model's integers, whose rounding then counts as explained."""
    unjudged: list[SourceNode] = field(default_factory=list)
    """The nodes that lead to no tensor which was compared."""
    remarks: list[str] = field(default_factory=list)
    can_dump_more: bool = True

    @property
    def faults(self) -> list[Row]:
        return [row for row in self.rows if row.verdict == "fault"]

    def as_json(self) -> dict[str, Any]:
        first = self.faults[0].node if self.faults else None
        return {"format_version": FORMAT_VERSION, "first_fault": first, **_plain(self)}


class OutputError(NamedTuple):
    tensor: str
    narrow: Metrics | None
    kept: Metrics | None
    """With the broken nodes kept wide. Either is None if that run failed, or gave another shape."""


@dataclass
class Prediction(Result):
    keep_dtype: list[SourceNode] = field(default_factory=list)
    output_errors: list[OutputError] = field(default_factory=list)


def _plain(item: Any) -> Any:
    """JSON has no infinity and no NaN, so those are the strings "inf", "-inf" and "nan"."""
    if isinstance(item, SourceNode):
        return item.label
    if is_dataclass(item):
        return {entry.name: _plain(getattr(item, entry.name)) for entry in fields(item) if entry.repr}
    if hasattr(item, "_asdict"):
        return {name: _plain(value) for name, value in item._asdict().items()}
    if isinstance(item, list | tuple):
        return list(map(_plain, item))
    return str(item) if isinstance(item, float) and not math.isfinite(item) else item
