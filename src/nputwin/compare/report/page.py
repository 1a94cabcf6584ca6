"""A result as one self-contained HTML page, and as CSV."""

import csv
import io
import math
from importlib.resources import files
from typing import NamedTuple

from nputwin.compare.metrics import Metrics
from nputwin.compare.report import wording
from nputwin.compare.results import DECADES, FORMAT_VERSION, Prediction, Result, Row

_MOST_DETAILED = 3
_LEFT, _RIGHT, _TOP, _BOTTOM = 56, 1080, 12, 200
"""The edges of the plot of errors, in the units of its SVG."""
_LEAST_DECADE, _GREATEST_DECADE = -9, 1


class _Point(NamedTuple):
    row: Row
    x: float
    own: float | None
    accumulated: float | None


def _height(error: float) -> float:
    """On a logarithmic axis whose ends also take whatever lies beyond them."""
    decade = min(max(math.log10(error), _LEAST_DECADE), _GREATEST_DECADE) if error else _LEAST_DECADE
    return round(_BOTTOM - (_BOTTOM - _TOP) * (decade - _LEAST_DECADE) / (_GREATEST_DECADE - _LEAST_DECADE), 1)


def _points(rows: list[Row]) -> list[_Point]:
    """Shapes and indices that are right would only drag the line to the floor and back."""
    shown = [row for row in rows if row.fault or "float" in row.precision] or rows
    step = (_RIGHT - _LEFT) / len(shown)
    return [
        _Point(
            row,
            round(_LEFT + step * (at + 0.5), 1),
            *(x and _height(x.relative_l2) for x in (row.own, row.accumulated)),
        )
        for at, row in enumerate(shown)
    ]


def html_page(result: Result) -> str:
    import jinja2  # only this command's page needs it

    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    template = environment.from_string(files(__package__).joinpath("report.html").read_text("utf-8"))
    return template.render(
        result=result,
        prediction=result if isinstance(result, Prediction) else None,
        wording=wording,
        detailed=result.faults[:_MOST_DETAILED],
        points=_points(result.rows),
        ticks=[(f"1e{n}" if n else "1", _height(10.0**n)) for n in range(_LEAST_DECADE + 1, _GREATEST_DECADE, 2)],
        left=_LEFT,
        right=_RIGHT,
        top=_TOP,
        bottom=_BOTTOM,
        decades=DECADES,
        log=math.log1p,
        version=FORMAT_VERSION,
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
