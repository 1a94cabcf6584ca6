"""The results of a data set together: grouped by verdict, and as one HTML page with the worst samples."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from nputwin.compare.report import wording
from nputwin.compare.report.page import rendered
from nputwin.compare.results import Prediction, Result

Summaries = Mapping[str, Mapping[str, Any]]
"""By the sample's name."""

_MOST_SAMPLES = 20


class Group(NamedTuple):
    first_fault: str | None
    verdict: str
    samples: list[str]


class _Sample(NamedTuple):
    name: str
    first_fault: str | None
    verdict: str
    error: float | None


def summary_of(result: Result) -> dict[str, Any]:
    """What a sample's record holds. The error is text, since JSON has no infinity."""
    errors = [x.accumulated.relative_l2 for x in result.rows if x.tensor in result.outputs and x.accumulated]
    summary: dict[str, Any] = {
        "first_fault": result.faults[0].node if result.faults else None,
        "verdict": wording.headline(result),
    }
    summary |= {"output_error": f"{max(errors):.6g}"} if errors else {}
    return summary | ({"keep_dtype": [x.label for x in result.keep_dtype]} if isinstance(result, Prediction) else {})


def grouped(summaries: Summaries) -> list[Group]:
    """Faults first, and of those the commonest."""
    groups: dict[tuple[str | None, str], list[str]] = {}
    for name, summary in summaries.items():
        if "verdict" in summary:
            groups.setdefault((summary["first_fault"], summary["verdict"]), []).append(name)
    return sorted((Group(*key, x) for key, x in groups.items()), key=lambda x: (x.first_fault is None, -len(x.samples)))


def html_page(summaries: Summaries, model: Path, folder: Path) -> str:
    samples = [
        _Sample(name, x["first_fault"], x["verdict"], float(x["output_error"]) if "output_error" in x else None)
        for name, x in summaries.items()
        if "verdict" in x
    ]
    bad = {name: x["error"] for name, x in summaries.items() if "verdict" not in x}
    faults = sum(x.first_fault is not None for x in samples)
    headline = f"{f'Faults in {faults:,} of' if faults else 'No fault in'} {wording.counted(len(samples), 'sample')}"
    return rendered(
        __package__,
        "samples.html",
        model=model,
        folder=folder,
        is_fine=not (faults or bad),
        headline=headline + f", and {len(bad):,} more could not be compared" * bool(bad),
        groups=grouped(summaries),
        bad=bad,
        worst=sorted(samples, key=lambda x: (x.first_fault is None, -(x.error or 0)))[:_MOST_SAMPLES],
    )
