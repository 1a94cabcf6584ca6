"""`nputwin repair`."""

import math
import runpy
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from nputwin.cli import options
from nputwin.cli.output import print_json, print_table, printable, progress
from nputwin.cli.sample_files import Shared
from nputwin.compare.sources.observations import gather_inputs
from nputwin.datasets.samples import find_samples
from nputwin.dialects.plugins import load_plugins
from nputwin.dialects.readers import ModelFile, read_model
from nputwin.errors import Error, InvalidInput, Unsupported
from nputwin.files import write_files
from nputwin.formats.dtypes import as_dtype
from nputwin.graph.source import SourceGraph

_MOST_ROWS = 12


def _metric_in(path: Path) -> Any:
    def blamed(function: Any, *arguments: object) -> Any:
        try:
            return function(*arguments)
        except Exception as error:
            raise InvalidInput(f"{path}: the metric failed: {type(error).__name__}: {error}") from error

    if not callable(function := blamed(runpy.run_path, str(path)).get("error")):
        raise InvalidInput(f"{path}: must define error(expected, found, sample)")
    return lambda *arguments: blamed(lambda: float(function(*arguments)))


def repair(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A float32 .onnx file.", show_default=False)],
    source: Annotated[Path, typer.Option("--samples", metavar="DIR", help="At least two samples of real inputs.")],
    storage: Annotated[options.Storage, typer.Option("--as", help="The device's float type.")],
    bound: Annotated[
        float, typer.Option("--max-error", metavar="E", help="Of each output on each sample, in relative L2.")
    ],
    path: Annotated[Path, typer.Option("--output", "-o", metavar="FILE.onnx", help="Where to write the model.")],
    headroom: Annotated[
        float, typer.Option(metavar="N", help="Narrow values stay so many times below overflow.")
    ] = 2.0,
    metric: Annotated[
        Path | None, typer.Option(metavar="FILE.py", help="Defines error(expected, found, sample).")
    ] = None,
    keep_dtype: Annotated[
        Path | None, typer.Option(metavar="FILE.cfg", help="Also write ATC's list of wide nodes.")
    ] = None,
    inputs: options.Inputs = None,
    casts: options.Cast = False,
    threads: options.Threads = None,
    plugins: options.Plugins = None,
    as_json: options.Json = False,
) -> None:
    """Write a mixed-precision model that keeps as little in float32 as a bound on its error allows."""
    import onnx  # slow to import

    from nputwin.export import save_model
    from nputwin.repair import search

    if not (0 < bound < math.inf and 1 <= headroom < math.inf):
        raise InvalidInput("--max-error must be positive, and --headroom at least 1")
    load_plugins(plugins or ())
    if type(graph := read_model(model)) is not SourceGraph or any(x.domain == "mindspore" for x in graph.nodes):
        raise Unsupported(f"{model}: only ONNX can be repaired; `nputwin lower` writes this model so")
    shared, samples = Shared.of(ModelFile(model), plugins, inputs, casts), find_samples(source)[0]
    if len(samples) < 2:
        raise InvalidInput(f"{source}: must hold at least two samples, since some are kept to check the result")
    given = shared.given(graph)
    feeds = [gather_inputs(graph, shared.with_sample(sample.path, graph, given), None) for sample in samples]
    measure = search.relative_l2 if metric is None else _metric_in(metric)
    del graph  # and its weights
    with progress("Searching"):
        try:
            result = search.repair(
                onnx.load(model, "protobuf"), feeds, as_dtype(storage.value), bound, headroom, measure, threads
            )
        except Error as error:
            raise error._at(str(model)) from error.__cause__
    nodes = result.source.graph.node
    kept = [
        (nodes[place].name or nodes[place].output[0], nodes[place].op_type, why) for place, why in result.kept.items()
    ]
    is_met = max(result.searched.error, result.checked.error) <= bound
    if is_met and keep_dtype:
        if not all(nodes[place].name.isprintable() and nodes[place].name.strip() for place in result.kept):
            raise InvalidInput(f"{model}: ATC's list cannot name every wide node; give the nodes plain names")
        write_files({keep_dtype: "".join(f"{name}\n" for name, _, _ in kept).encode()}, "the list", makes_folders=True)
    files = [*map(str, save_model(result.model, path)), *[str(keep_dtype)] * bool(keep_dtype)] if is_met else []
    scores = {"searched": result.searched, "held out": result.checked}
    if as_json:
        numbers = {
            name: {k: v if math.isfinite(v) else str(v) for k, v in x._asdict().items()} for name, x in scores.items()
        }
        wide = [dict(zip(("node", "operator", "reason"), row, strict=True)) for row in kept]
        print_json(
            {"files": files, "narrow_share": result.narrow_share, "kept": wide, "rescaled": result.rescaled} | numbers
        )
    else:
        products = f"{result.narrow_share:.0%} of the products are {storage}"
        print(f"{len(kept):,} of {len(nodes):,} nodes stay float32; {products}.\n")
        rows = ((name, f"{x.error:.2g}", f"{x.cosine:.6f}", f"{x.top1:.1%}") for name, x in scores.items())
        print_table(("samples", "worst error", "worst cosine", "top-1 agreement"), rows)
        if kept:
            print()
            print_table(("node", "operator", "reason"), kept[:_MOST_ROWS])
        for line in (
            *[f"and {len(kept) - _MOST_ROWS} more, which --json shows"] * (len(kept) > _MOST_ROWS),
            *(
                f"The weights of {name!r} were scaled by 2^-{n}, and its result back."
                for name, n in result.rescaled.items()
            ),
            *(f"Wrote {file}" for file in files),
        ):
            print(printable(line))
    if not is_met:
        print(f"No model was written: the error is above {bound:g}.", file=sys.stderr)
    raise typer.Exit(not is_met)
