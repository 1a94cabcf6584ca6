"""The verdict in words, and the cells of the tables, for the terminal and the page alike."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence

from nputwin.compare.metrics import Metrics
from nputwin.compare.results import Prediction, Result, Row
from nputwin.graph.source import in_module

_MOST_LISTED = 5
_NOTABLE = 0.01
"""An output's relative L2 error."""


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def listed(names: Iterable[str]) -> str:
    names = list(names)
    more = f" and {len(names) - _MOST_LISTED} more" if len(names) > _MOST_LISTED else ""
    return ", ".join(names[:_MOST_LISTED]) + more


def place_of(row: Row) -> str:
    return (
        f"node {row.node!r} ({row.operator}){in_module(row.node, row.module)}"
        if row.operator
        else f"input {row.node!r}"
    )


def headline(result: Result) -> str:
    faults = result.faults
    if isinstance(result, Prediction):
        count = len(result.keep_dtype)
        verdict = f"{counted(count, 'node')} of {result.node_count:,} will break" if count else "No node will break"
        return f"{verdict} as {result.against}"
    if not faults and (open_ := sum(row.verdict in ("inconclusive", "unchecked") for row in result.rows)):
        return f"No fault found, but {counted(open_, 'tensor')} could not be judged"
    if not faults:
        return "No fault: rounding explains every difference"
    span = faults[0].fault.span if faults[0].fault else []
    within = f"in the span of {len(span):,} nodes that ends at" if len(span) > 1 else "at"
    return f"First fault {within} {place_of(faults[0])}"


def findings(faults: Iterable[Row]) -> list[list[Row]]:
    """The same fault in repeated layers, whose names differ only in their numbers, is one finding."""
    groups: dict[object, list[Row]] = {}
    for row in faults:
        causes = tuple(cause.kind for cause in row.fault.causes) if row.fault else ()
        place = re.sub(r"(?<=[./])\d+(?=[./]|$)", "", row.module or row.node)
        groups.setdefault((place, row.operator, causes), []).append(row)
    return list(groups.values())


def repeats(finding: Sequence[Row]) -> str:
    return f", and {len(finding) - 1:,} more like it" if len(finding) > 1 else ""


def _left_over(prediction: Prediction) -> tuple[float, str]:
    errors = ((x.kept.relative_l2 if x.kept else math.inf, x.tensor) for x in prediction.output_errors)
    return max(errors, default=(0, ""))


def next_step(result: Result) -> str:
    repair = "`nputwin repair` writes a model that keeps enough in float32, and checks it on a data set."
    if isinstance(result, Prediction):
        return repair if result.faults or _left_over(result)[0] > _NOTABLE else "Try more inputs, with --samples."
    if not result.faults:
        if result.quantised_bits:
            return "`nputwin repair --against` ranks the layers by their effect on the outputs."
        return "Dump more tensors." * (result.can_dump_more and any(x.verdict == "inconclusive" for x in result.rows))
    first = result.faults[0]
    assert first.fault is not None
    if not first.operator:
        return "The device was given another input: check how it is prepared."
    if result.quantised_bits:
        return "Check that layer's range, or exclude it: `nputwin repair --against` does so."
    if any(cause.kind in ("overflow", "underflow") for cause in first.fault.causes):
        return repair
    if len(first.fault.span) > 1 and result.can_dump_more:
        return "Dump the outputs of the suspects too, and compare again."
    return "--extract DIR saves the first fault as a small test case, for the device's makers."


def describe(metrics: Metrics | None) -> str:
    if metrics is None:
        return "not measured"
    largest = f"{metrics.max_absolute:.3g} at {list(metrics.worst_index)}, {metrics.max_relative:.3g} relative"
    return f"cosine {metrics.cosine:.6f}; up to {largest}, {metrics.max_ulps:.5g} ulps"


def details(row: Row, can_dump_more: bool = True) -> list[tuple[str, str]]:
    """What is known of a fault, under headings."""
    fault = row.fault
    assert fault is not None
    lines = [("tensor", f"{row.tensor!r}, {row.precision}{list(row.shape)}")]
    lines += [("called at", row.source)] * bool(row.source)
    lines += [("likely cause", cause.text) for cause in fault.causes] or [("likely cause", "none of those tested")]
    if fault.wrong:
        lines.append(("wrong", f"{fault.wrong:,} of {counted(math.prod(row.shape), 'element')}"))
    if (worst := fault.worst) is not None:
        found = f"{list(worst.position)} is {worst.observed:.7g}, not {worst.expected:.7g} ± {worst.tolerance:.2g}"
        lines.append(("for example", found))
    if row.own is not None:
        errors = (("own error", row.own), ("accumulated", row.accumulated))
        lines += [(heading, describe(metrics)) for heading, metrics in errors if metrics]
    if len(fault.span) > 1:
        lines.append(("suspects", listed(f"{node.label!r} ({node.qualified_type})" for node in fault.suspects)))
        step = "dump the outputs of these nodes too" if can_dump_more else "compare these nodes in the two models"
        lines.append(("next step", step))
    return lines


def detail_lines(row: Row, can_dump_more: bool = True) -> list[str]:
    return [f"  {heading:13} {text}" for heading, text in details(row, can_dump_more)]


def summary(result: Result) -> list[str]:
    """How much was compared, and what could not be."""
    if isinstance(result, Prediction):
        left, name = _left_over(result)
        state = "With those nodes kept wide, rounding in the others" if result.faults else "But rounding in many nodes"
        return [f"{state} adds up to an error of {left:.2g} in {name!r}."] * (left > _NOTABLE)
    verdicts = Counter(row.verdict for row in result.rows)
    compared, faults = len(result.rows) - verdicts["unchecked"], verdicts["fault"]
    types = " and ".join(sorted({row.precision for row in result.rows if row.own and "float" in row.precision}))
    types = f"{result.quantised_bits}-bit integers" if result.quantised_bits else types
    lines = [
        f"Compared {counted(compared, 'tensor')} of {counted(result.node_count, 'node')} with {result.against}"
        + f"{f', as {types}' if types else ''}: {faults or 'none'} at fault."
    ]
    if errors := [(x.accumulated, x.tensor) for x in result.rows if x.tensor in result.outputs and x.accumulated]:
        error, name = max(errors, key=lambda pair: pair[0].relative_l2)
        which = "The worst output" if len(errors) > 1 else "The output"
        lines.append(f"{which}, {name!r}, has cosine {error.cosine:.6f} and relative L2 error {loss_of(error)}.")
    if result.quantised_bits:  # such a model is seldom broken, and the question is where it loses most
        losses = sorted(((x.own.relative_l2, x.module or x.node) for x in result.rows if x.own), reverse=True)[
            :_MOST_LISTED
        ]
        lines.append(f"The largest own errors: {listed(f'{node!r} {loss:.2g}' for loss, node in losses)}.")
    if loose := _nodes(result.rows, "inconclusive"):
        advice = " Dump more tensors." * result.can_dump_more
        lines.append(f"Inconclusive, since rounding could hide a fault in so long a span: {loose}.{advice}")
    if result.unjudged:
        nodes = listed(repr(node.label) for node in result.unjudged)
        lines.append(f"Not judged, since nothing after them was compared: {nodes}.")
    for note in dict.fromkeys(row.note for row in result.rows if row.verdict == "unchecked"):
        lines.append(f"Not checked, since {note}: {_nodes([x for x in result.rows if x.note == note], 'unchecked')}.")
    lines += result.remarks
    if result.unmatched:
        lines.append(f"Matched nothing in the model: {listed(map(repr, result.unmatched))}.")
    return lines


def _nodes(rows: Sequence[Row], verdict: str) -> str:
    return listed(dict.fromkeys(repr(row.node) for row in rows if row.verdict == verdict))


def loss_of(metrics: Metrics | None) -> str:
    return "the run fails" if metrics is None else f"{metrics.relative_l2:.2g}"


def causes_of(row: Row) -> str:
    return "; ".join(cause.text for cause in row.fault.causes) if row.fault else row.note
