"""A result as one self-contained HTML page, and as CSV."""

import csv
import io
import math
from typing import NamedTuple

from nputwin.compare.error_model.rounding import limits_of
from nputwin.compare.metrics import Metrics
from nputwin.compare.report import wording
from nputwin.compare.report.modules import folded
from nputwin.compare.results import DECADES, FORMAT_VERSION, Prediction, Result, Row
from nputwin.formats.dtypes import BY_NAME

_MOST_DETAILED = 5
_PAGE_ROWS = 200
LEFT, RIGHT, TOP, BOTTOM = 56, 1080, 12, 200
"""The edges of the plot of errors, in the units of its SVG."""
_LEAST_DECADE, _GREATEST_DECADE = -9, 1


class _Point(NamedTuple):
    row: Row
    x: float
    own: float | None
    accumulated: float | None


def height_of(error: float, least: int = _LEAST_DECADE, greatest: int = _GREATEST_DECADE) -> float:
    """On a logarithmic axis whose ends also take whatever lies beyond them."""
    decade = min(max(math.log10(error), least), greatest) if error > 0 else least
    return round(BOTTOM - (BOTTOM - TOP) * (decade - least) / (greatest - least), 1)


def _points(rows: list[Row]) -> list[_Point]:
    """Shapes and indices that are right would only drag the line to the floor and back."""
    shown = [row for row in rows if row.fault or "float" in row.precision] or rows
    step = (RIGHT - LEFT) / len(shown)
    return [
        _Point(
            row,
            round(LEFT + step * (at + 0.5), 1),
            *(x and height_of(x.relative_l2) for x in (row.own, row.accumulated)),
        )
        for at, row in enumerate(shown)
    ]


def _span_of(row: Row) -> tuple[float, float, float]:
    """The tensor's largest size, and its type's least and largest."""
    assert row.range is not None
    size, dtype = max(map(abs, row.range)), BY_NAME[row.precision]
    if dtype.is_float:
        return size, limits_of(dtype).normal, limits_of(dtype).largest
    return size, 0.5, max(map(abs, dtype.limits)) if dtype.is_integer else 1


def _use_of(row: Row) -> float:
    size, _, largest = _span_of(row)
    return size / largest


def _bar_of(row: Row) -> int:
    """The percentage of the type's exponents that lie below the tensor's largest."""
    size, least, largest = _span_of(row)
    return round(
        100 * (math.log(min(max(size, least), largest)) - math.log(least)) / (math.log(largest) - math.log(least))
    )


def rendered(package: str, template: str, **values: object) -> str:
    import jinja2  # only the pages need it

    loader = jinja2.ChoiceLoader([jinja2.PackageLoader(x, "") for x in (package, __package__)])
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    edges = {"left": LEFT, "right": RIGHT, "top": TOP, "bottom": BOTTOM}
    return environment.get_template(template).render(edges, wording=wording, version=FORMAT_VERSION, **values)


def html_page(result: Result) -> str:
    return rendered(
        __package__,
        "report.html",
        result=result,
        is_fine=not result.faults,
        prediction=result if isinstance(result, Prediction) else None,
        findings=wording.findings(result.faults)[:_MOST_DETAILED],
        modules=folded(result.rows),
        points=_points(result.rows),
        ticks=[(f"1e{n}" if n else "1", height_of(10.0**n)) for n in range(_LEAST_DECADE + 1, _GREATEST_DECADE, 2)],
        decades=DECADES,
        page_rows=_PAGE_ROWS,
        log=math.log1p,
        use_of=_use_of,
        bar_of=_bar_of,
    )


def _as_text(text: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r", "'")) else text


def csv_table(result: Result) -> str:
    errors = [f"{kind}_{name}" for kind in ("own", "accumulated") for name in Metrics._fields]
    writer = csv.writer(table := io.StringIO())
    writer.writerow(
        ["node", "operator", "tensor", "precision", "shape", "verdict", "excess", *errors, "cause", "format_version"]
    )
    for row in result.rows:
        numbers = [
            cell
            for x in (row.own, row.accumulated)
            for cell in ([*x[:-1], list(x[-1])] if x else [""] * len(Metrics._fields))
        ]
        names = map(_as_text, (row.node, row.operator, row.tensor))
        cause = wording.causes_of(row)
        writer.writerow(
            [*names, row.precision, list(row.shape), row.verdict, row.excess, *numbers, cause, FORMAT_VERSION]
        )
    return table.getvalue()
