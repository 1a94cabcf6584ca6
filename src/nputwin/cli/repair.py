"""`nputwin repair`."""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from nputwin.cli import options
from nputwin.cli.files import write_reports
from nputwin.cli.output import print_json, print_table, printable, progress
from nputwin.cli.sample_files import Shared
from nputwin.compare.prediction import keep_dtype_list
from nputwin.compare.report.wording import counted
from nputwin.dialects.plugins import load_plugins
from nputwin.dialects.readers import ModelFile, read_model
from nputwin.errors import InvalidInput
from nputwin.graph.source import SourceNode

if TYPE_CHECKING:  # onnx is slow to import
    from nputwin.cli.repair_job import Job
    from nputwin.repair.search import Layer, Repair

_MOST_ROWS = 12


def repair(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A float32 model.", show_default=False)],
    source: Annotated[Path, typer.Option("--samples", metavar="DIR", help="At least two samples of real inputs.")],
    storage: Annotated[options.Storage | None, typer.Option("--as", help="The device's float type.")] = None,
    against: Annotated[Path | None, typer.Option(metavar="MODEL", help="The same model, quantised.")] = None,
    bound: Annotated[
        float | None, typer.Option("--max-error", metavar="E", help="Of each output on each sample, in relative L2.")
    ] = None,
    path: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE.onnx", help="Where to write the model.")
    ] = None,
    headroom: Annotated[
        float, typer.Option(metavar="N", help="Narrow values stay so many times below overflow.")
    ] = 2.0,
    metric: Annotated[
        Path | None, typer.Option(metavar="FILE.py", help="Defines error(expected, found, sample).")
    ] = None,
    keep_dtype: Annotated[
        Path | None, typer.Option(metavar="FILE.cfg", help="Also write the names of the wide nodes, as ATC reads them.")
    ] = None,
    html: Annotated[Path | None, typer.Option(metavar="FILE.html", help="Write a report there.")] = None,
    inputs: options.Inputs = None,
    casts: options.Cast = False,
    threads: options.Threads = None,
    scheduler: options.Scheduler = None,
    plugins: options.Plugins = None,
    as_json: options.Json = False,
) -> None:
    """Write a mixed-precision model that keeps as little in float32 as a bound on its error allows."""
    from nputwin.cli.repair_job import Job, is_onnx, trials_of
    from nputwin.export import save_model
    from nputwin.repair.report import html_page

    if (storage is None) == (against is None):
        raise InvalidInput("give either --as TYPE or --against QUANTISED_MODEL")
    shared, (other, metric) = (
        Shared.of(ModelFile(model), plugins, inputs, casts),
        (x and x.absolute() for x in (against, metric)),
    )
    job = Job(shared, source.absolute(), storage and storage.value, other, headroom, metric, threads)
    load_plugins(shared.plugins)
    if against and not is_onnx(read_model(against)):
        if path or keep_dtype or html or scheduler or bound is not None:
            raise InvalidInput(
                f"{against}: is not ONNX, so its layers can only be ranked; give just --samples and --against"
            )
        _rank(job, against, as_json)
        return
    if bound is None or path is None:
        raise InvalidInput("give --max-error E and -o FILE.onnx")
    if not (0 < bound < math.inf and 1 <= headroom < math.inf):
        raise InvalidInput("--max-error must be positive, and --headroom at least 1")
    if path.is_dir() or not path.parent.is_dir():
        raise InvalidInput(f"{path}: must be a file in a folder that exists")
    with progress("Running the samples"):
        search = job.search()
    journal = path.with_name(f".{path.name}.trials")
    with trials_of(job, search, journal, scheduler) as trials, progress(lambda: f"Searching, trial {trials.made + 1}"):
        result = search.run(trials, bound, html is not None)
    nearest, narrow = max(result.searched.error, result.checked.error), job.storage or "quantised"
    reports = {html: html_page(result, str(model), narrow, bound)} if html else {}
    files = []
    if nearest <= bound:
        reports |= {keep_dtype: _keep_list(model, result, storage is not None)} if keep_dtype else {}
        is_standard = not any(node.op_type.startswith("Ascend") for node in result.model.graph.node)
        files = save_model(result.model, path, is_standard)
    write_reports(reports)
    if as_json:
        print_json({"files": list(map(str, (*files, *reports))), **_plain(result)})
    else:
        _print(result, narrow, [*files, *reports])
    if nearest > bound:
        print(f"No model was written: the error came to {nearest:.2g}, which is above {bound:g}.", file=sys.stderr)
        raise typer.Exit(1)


def _rank(job: Job, against: Path, as_json: bool) -> None:
    from nputwin.repair.integers.modules import rank_modules

    graph = read_model(job.shared.model)
    with progress("Ranking"):
        ranking = rank_modules(graph, read_model(against), job.feeds(graph), job.metric(), job.threads)
    if as_json:
        print_json({"ranking": [layer._asdict() for layer in ranking]})
    else:
        _print_layers("module", [layer._replace(node=layer.module or layer.node) for layer in ranking])


def _keep_list(model: Path, result: Repair, for_atc: bool) -> str:
    """For the model as it was given, where a matmul whose weights were rescaled has to stay wide."""
    nodes = {node.label: node for node in read_model(model).nodes} if for_atc else {}
    names = dict.fromkeys([*(x.node for x in result.kept if x.node not in result.added), *result.rescaled])
    return keep_dtype_list([nodes.get(x) or SourceNode("", "", (), (), name=x) for x in names], str(model))


def _plain(result: Repair) -> dict[str, Any]:
    scores = {"searched": result.searched, "held out": result.checked}
    return {
        "narrow_share": result.narrow_share,
        "kept": [layer._asdict() for layer in result.kept],
        "ranking": [layer._asdict() for layer in result.ranking],
        "rescaled": result.rescaled,
    } | {name: {k: v if math.isfinite(v) else str(v) for k, v in x._asdict().items()} for name, x in scores.items()}


def _print(result: Repair, narrow: str, files: Sequence[Path]) -> None:
    whole = counted(result.count, "layer" if result.ranking else "node")
    print(f"Kept {len(result.kept):,} of {whole} in float32; {result.narrow_share:.0%} of the products are {narrow}.\n")
    scores = {"searched": result.searched, "held out": result.checked}
    rows = (
        (name, f"{x.error:.2g}", f"{x.median:.2g}", f"{x.cosine:.6f}", f"{x.top1:.1%}") for name, x in scores.items()
    )
    print_table(("samples", "worst error", "median error", "worst cosine", "top-1 agreement"), rows)
    if layers := result.kept or result.ranking[:5]:
        print()
        _print_layers("kept wide" if result.kept else "most harmful", layers)
    for name, power in result.rescaled.items():
        print(printable(f"The weights of {name!r} were scaled by 2^-{power}, and its result back."))
    for file in files:
        print(printable(f"Wrote {file}"))


def _print_layers(heading: str, layers: Sequence[Layer]) -> None:
    print_table((heading, "operator", "reason"), ((x.node, x.operator, x.reason) for x in layers[:_MOST_ROWS]))
    if len(layers) > _MOST_ROWS:
        print(f"and {len(layers) - _MOST_ROWS} more, which --json shows")
