"""`nputwin compare`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from nputwin.cli import options
from nputwin.cli.compare_samples import Job, compare_samples, precision_of
from nputwin.cli.files import write_reports
from nputwin.cli.inputs import read_inputs
from nputwin.cli.options import Storage
from nputwin.cli.output import print_json, print_table, printable, tracked
from nputwin.cli.sample_files import Shared
from nputwin.compare import api
from nputwin.compare.interpreter import Stepper
from nputwin.compare.prediction import keep_dtype_list, predict
from nputwin.compare.report import page, wording
from nputwin.compare.results import Prediction, Result, Row
from nputwin.compare.sources.observations import gather_inputs
from nputwin.dialects.plugins import load_plugins
from nputwin.dialects.readers import ModelFile, read_model
from nputwin.errors import InvalidInput

_MOST_ROWS = 10


OptionalModel = Annotated[
    Path | None,
    typer.Argument(metavar="[MODEL]", help="A model file. Leave it out for msprobe's dump of PyTorch calls."),
]
Against = Annotated[
    str | None,
    typer.Option(metavar="X", help="A dump, a second model, an engine, onnxruntime, litert or tflite-micro."),
]
As = Annotated[Storage | None, typer.Option("--as", help="The device's float type. Alone, predict what breaks in it.")]
AtcGraph = Annotated[
    Path | None, typer.Option(metavar="FILE.json", help="ATC's graph, for the names of fused operators.")
]
Html = Annotated[Path | None, typer.Option(metavar="FILE.html", help="Write a report there.")]
Csv = Annotated[Path | None, typer.Option(metavar="FILE.csv", help="Write each tensor's errors there.")]
Extract = Annotated[Path | None, typer.Option(metavar="DIR", help="Save the first fault there as an ONNX test case.")]
KeepDtype = Annotated[
    Path | None, typer.Option(metavar="FILE.cfg", help="Write a prediction's broken nodes for ATC's --keep_dtype.")
]
Output = Annotated[
    Path | None, typer.Option("--output", "-o", metavar="DIR", help="With --samples: where to keep the results.")
]


def compare(
    model: OptionalModel = None,
    against: Against = None,
    inputs: options.Inputs = None,
    casts: options.Cast = False,
    storage: As = None,
    saturate: options.Saturate = False,
    atc_graph: AtcGraph = None,
    html: Html = None,
    csv: Csv = None,
    extract: Extract = None,
    keep_dtype: KeepDtype = None,
    plugins: options.Plugins = None,
    as_json: options.Json = False,
    source: options.Samples = None,
    folder: Output = None,
    scheduler: options.Scheduler = None,
    arithmetic: options.Arithmetic = None,
    signature: options.Signature = None,
) -> None:
    """Find the node where a device's results go wrong."""
    if model is None:
        others = (inputs, casts, storage, saturate, atc_graph, keep_dtype, plugins, source, folder, scheduler)
        if against is None or any((*others, arithmetic, signature)):
            raise InvalidInput(
                "give a MODEL; with none, --against names msprobe's dump, and only reports can be asked for"
            )
        _report(*_of_calls(against, extract), html, csv, as_json)
    file = ModelFile(model, arithmetic, signature)
    if storage is None and saturate:
        raise InvalidInput("--saturate needs --as")
    if source is not None:
        if folder is None:
            raise InvalidInput("--samples needs -o DIR, where the results are kept")
        if keep_dtype and (against is not None or storage is None):
            raise InvalidInput("--keep-dtype writes a prediction's list, so give --as without --against")
        for flag, path in (("--csv", csv), ("--extract", extract)):
            if path:
                raise InvalidInput(f"{flag} is for one sample, so give it without --samples")
        if against is not None and against not in api.RUNTIMES:
            if not api.is_model(second := Path(against).expanduser()):
                raise InvalidInput(
                    "with --samples, --against is a runtime or a model; without it, each sample is a dump"
                )
            against = str(second.absolute())
        shared = Shared.of(file, plugins, inputs, casts)
        job = Job(shared, against, storage, saturate, atc_graph and atc_graph.absolute())
        raise typer.Exit(compare_samples(job, source, folder, scheduler, html, keep_dtype, as_json))
    if folder is not None or scheduler is not None:
        raise InvalidInput(f"{'-o' if folder else '--scheduler'} needs --samples DIR")
    if storage is None and against is None:
        raise InvalidInput("give --against X to compare, or --as TYPE to predict")
    if against is None and (extract or atc_graph):
        raise InvalidInput(f"{'--extract' if extract else '--atc-graph'} needs --against")
    if against is not None and keep_dtype:
        raise InvalidInput("--keep-dtype writes a prediction's list, so give --as without --against")
    load_plugins(plugins or ())
    stepper = Stepper(read_model(file), tracked)
    given, precision = read_inputs(inputs or (), stepper.graph, casts), precision_of(storage, saturate)
    written: dict[Path, str] = {}
    result: Result
    if against is not None:
        comparison = api.prepare(stepper, against, given, precision, atc_graph)
        result = comparison.run(against)
        if extract and result.faults:
            api.extract(comparison, result.faults[0], extract)
    else:
        assert precision.storage is not None
        result = predict(stepper, gather_inputs(stepper.graph, given, None), precision.storage, saturate)
        written |= {keep_dtype: keep_dtype_list(result.keep_dtype, result.model)} if keep_dtype else {}
    _report(result, extract if result.faults else None, html, csv, as_json, written)


def _of_calls(against: str, extract: Path | None) -> tuple[Result, Path | None]:
    from nputwin.msprobe.dump import read_calls
    from nputwin.msprobe.judge import judge_calls

    result, failure = judge_calls(read_calls(Path(against).expanduser()), against, tracked)
    if not (extract and failure):
        return result, None
    from nputwin.msprobe.extract import save_case  # PyTorch is an extra

    save_case(extract, failure)
    return result, extract


def _report(
    result: Result,
    case: Path | None,
    html: Path | None,
    csv: Path | None,
    as_json: bool,
    written: Mapping[Path, str] = {},
) -> NoReturn:
    written = {
        **written,
        **{path: write(result) for path, write in ((html, page.html_page), (csv, page.csv_table)) if path},
    }
    write_reports(written)
    if as_json:
        print_json(result.as_json())
    else:
        _print_verdict(result)
        for path in filter(None, (*written, case)):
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
        for line in wording.detail_lines(faults[0], result.can_dump_more):
            print(printable(line))
        _print_faults("later faults", faults[1:])
        print()
    for line in wording.summary(result):
        print(printable(line))


def _print_faults(heading: str, rows: list[Row]) -> None:
    if found := wording.findings(rows):
        print()
        cells = ((x[0].node + wording.repeats(x), x[0].operator, wording.causes_of(x[0])) for x in found[:_MOST_ROWS])
        print_table((heading, "operator", "likely cause"), cells)
        _print_rest(len(found))


def _print_rest(count: int) -> None:
    if count > _MOST_ROWS:
        print(f"and {count - _MOST_ROWS} more, which --json and --html show")
