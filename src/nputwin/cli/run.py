"""`nputwin run`."""

from pathlib import Path
from typing import Annotated

import typer

from nputwin.cli import options
from nputwin.cli.files import read_inputs, write_outputs
from nputwin.cli.output import print_json, print_table
from nputwin.errors import InvalidInput
from nputwin.formats.dtypes import Array
from nputwin.runtime.session import InferenceSession


def _tensors(name: str, value: Array | list[Array] | None) -> list[tuple[str, Array]]:
    if isinstance(value, list):
        return [(f"{name}.{position}", array) for position, array in enumerate(value)]
    return [] if value is None else [(name, value)]


def run(
    model: options.Model,
    folder: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="Where to write NAME.npy files.")],
    inputs: options.Inputs = None,
    engine: options.Engine = "compiled",
    device: options.Device = "cpu",
    threads: options.Threads = None,
    strict: options.Strict = False,
    plugins: options.Plugins = None,
    as_json: options.Json = False,
) -> None:
    """Run a model, and write each output to a file."""
    session = InferenceSession(
        model, engine=engine, threads=threads, strict=strict, plugins=plugins or (), device=device
    )
    graph, types = session._graph, session._runner.types
    results = zip(graph.outputs, session.run(None, read_inputs(inputs or (), graph.inputs)), strict=True)
    tensors = [(label, (array, types[name].dtype)) for name, value in results for label, array in _tensors(name, value)]
    if len(by_label := dict(tensors)) < len(tensors):
        raise InvalidInput(f"{model}: an output has the name of a sequence's tensor, so they would share a file")
    rows = []
    for (name, (array, known)), path in zip(tensors, write_outputs(folder, by_label), strict=True):
        dtype = str(known if known is not None and known.coded else array.dtype)
        rows.append({"name": name, "dtype": dtype, "shape": list(array.shape), "file": str(path)})
    if as_json:
        print_json({"outputs": rows})
    else:
        print_table(("output", "type", "file"), ((x["name"], f"{x['dtype']}{x['shape']}", x["file"]) for x in rows))
