"""`nputwin compare`."""

import os
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from nputwin.cli import options
from nputwin.cli.files import read_inputs
from nputwin.cli.output import print_json, print_table, printable
from nputwin.compare import front, report, wording
from nputwin.compare.dumps.staging import staging_in
from nputwin.compare.observations import gather_inputs
from nputwin.compare.prediction import keep_dtype_list, predict
from nputwin.compare.results import Prediction, Result, Row
from nputwin.compare.stepping import Stepper
from nputwin.dialects.custom import load_plugins
from nputwin.dialects.files import read_model
from nputwin.errors import InvalidInput
from nputwin.formats.dtypes import as_dtype
from nputwin.ops.trace import Precision

_MOST_ROWS = 10


class Storage(StrEnum):
    float16 = "float16"
    bfloat16 = "bfloat16"


Against = Annotated[
    str | None, typer.Option(metavar="X", help="A dump, a second model, onnxruntime, compiled, reference or float64.")
]
As = Annotated[Storage | None, typer.Option("--as", help="The device's float type. Alone, predict what breaks in it.")]
Saturate = Annotated[
    bool, typer.Option("--saturate", help="With --as: overflow gives the largest value, not infinity.")
]
AtcGraph = Annotated[
    Path | None, typer.Option(metavar="FILE.json", help="ATC's graph, for the names of fused operators.")
]
Html = Annotated[Path | None, typer.Option(metavar="FILE.html", help="Write a report there.")]
Csv = Annotated[Path | None, typer.Option(metavar="FILE.csv", help="Write each tensor's errors there.")]
Extract = Annotated[Path | None, typer.Option(metavar="DIR", help="Save the first fault there as an ONNX test case.")]
KeepDtype = Annotated[
    Path | None, typer.Option(metavar="FILE.cfg", help="Write a prediction's broken nodes for ATC's --keep_dtype.")
]


def compare(
    model: options.Model,
    against: Against = None,
    inputs: options.Inputs = None,
    storage: As = None,
    saturate: Saturate = False,
    atc_graph: AtcGraph = None,
    html: Html = None,
    csv: Csv = None,
    extract: Extract = None,
    keep_dtype: KeepDtype = None,
    plugins: options.Plugins = None,
    as_json: options.Json = False,
) -> None:
    """Find the node where a device's results go wrong."""
    if storage is None and (against is None or saturate):
        raise InvalidInput(
            "--saturate needs --as" if saturate else "give --against X to compare, or --as TYPE to predict"
        )
    if against is None and (extract or atc_graph):
        raise InvalidInput(f"{'--extract' if extract else '--atc-graph'} needs --against")
    if against is not None and keep_dtype:
        raise InvalidInput("--keep-dtype writes a prediction's list, so give --as without --against")
    load_plugins(plugins or ())
    stepper = Stepper(read_model(model))
    given, precision = read_inputs(inputs or (), stepper.graph.inputs), Precision(saturate=saturate)
    precision = precision._replace(storage=None if storage is None else as_dtype(storage.value))
    written: dict[Path, str] = {}
    result: Result
    if against is not None:
        comparison = front.prepare(stepper, against, given, precision, atc_graph)
        result = comparison.run(against)
        if extract and result.faults:
            front.extract(comparison, result.faults[0], extract)
    else:
        assert precision.storage is not None
        result = predict(stepper, gather_inputs(stepper.graph, given, None), precision.storage, saturate)
        written |= {keep_dtype: keep_dtype_list(result)} if keep_dtype else {}
    written |= {path: render(result) for path, render in ((html, report.html_page), (csv, report.csv_table)) if path}
    for path, text in written.items():
        with staging_in(path.parent, repr(path.name)) as staging:
            (staging / "file").write_text(text, "utf-8", "backslashreplace", newline="")
            os.replace(staging / "file", path)
    if as_json:
        print_json(result.as_json())
    else:
        _print_verdict(result)
        for path in (*written, *([extract] if extract and result.faults else [])):
            print(f"Wrote {printable(path)}")
    raise typer.Exit(1 if result.faults else 0)


def _print_verdict(result: Result) -> None:
    print(printable(wording.headline(result)))
    faults = result.faults
    if isinstance(result, Prediction):
        _print_faults("node", faults)
        print()
        errors = [(x.tensor, wording.loss_of(x.narrow), wording.loss_of(x.kept)) for x in result.output_errors]
        headings = ("output", "relative L2 error", "with those nodes kept wide")[: 3 if faults else 2]
        print_table(headings, (row[: len(headings)] for row in errors[:_MOST_ROWS]))
        _print_rest(len(errors))
    elif faults:
        for heading, text in wording.details(faults[0]):
            print(f"  {heading:13} {printable(text)}")
        _print_faults("later faults", faults[1:])
        print()
    for line in wording.summary(result):
        print(printable(line))


def _print_faults(heading: str, rows: list[Row]) -> None:
    if rows:
        print()
        cells = ((row.node, row.operator, wording.causes_of(row)) for row in rows[:_MOST_ROWS])
        print_table((heading, "operator", "likely cause"), cells)
        _print_rest(len(rows))


def _print_rest(count: int) -> None:
    if count > _MOST_ROWS:
        print(f"and {count - _MOST_ROWS} more, which --json and --html show")
