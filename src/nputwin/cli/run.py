"""`nputwin run`."""

from collections.abc import Container, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated

import typer

from nputwin.cli import options
from nputwin.cli.files import read_inputs, write_outputs
from nputwin.cli.output import print_json, print_table, printable
from nputwin.compare.dumps.indexed import write_dump
from nputwin.errors import InvalidInput
from nputwin.formats.dtypes import Array
from nputwin.graph.source import SourceGraph
from nputwin.runtime.arrays import beside
from nputwin.runtime.session import InferenceSession


def _tensors(name: str, value: Array | list[Array] | None) -> list[tuple[str, Array]]:
    if isinstance(value, list):
        return [(f"{name}.{position}", array) for position, array in enumerate(value)]
    return [] if value is None else [(name, value)]


def _dumped(graph: SourceGraph, given: Container[str], patterns: Sequence[str]) -> list[str]:
    """The given inputs and the computed values that match a pattern, by their own name or their node's."""
    nodes = {name: name for name in graph.inputs if name in given}
    nodes |= {name: node.label for node in graph.nodes_for(graph.outputs) for name in node.outputs if name}
    chosen = set()
    for pattern in patterns:
        found = [name for name in nodes if any(x == pattern or fnmatchcase(x, pattern) for x in (name, nodes[name]))]
        if not found:
            raise InvalidInput(f"{graph.origin}: no value or node matches {pattern!r}; `nputwin inspect` lists them")
        chosen.update(found)
    return [name for name in nodes if name in chosen]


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
    dump: options.Dump = None,
    patterns: options.DumpOnly = None,
) -> None:
    """Run a model, and write each output to a file."""
    if patterns and dump is None:
        raise InvalidInput("--dump-only needs --dump DIR")
    session = InferenceSession(
        model, engine=engine, threads=threads, strict=strict or dump is not None, plugins=plugins or (), device=device
    )
    graph, types = session._graph, session._runner.types
    arrays = session._arrays(read_inputs(inputs or (), graph.inputs))
    dumped = [] if dump is None else _dumped(graph, arrays, patterns or ["*"])
    wanted = tuple(dict.fromkeys([*graph.outputs, *dumped]))
    values = dict(zip(wanted, beside(session._runner.run(wanted, arrays), ()), strict=True))
    results = [(name, values[name]) for name in graph.outputs]
    tensors = [(label, (array, types[name].dtype)) for name, value in results for label, array in _tensors(name, value)]
    if len(by_label := dict(tensors)) < len(tensors):
        raise InvalidInput(f"{model}: an output has the name of a sequence's tensor, so they would share a file")
    report: dict[str, object] = {}
    if dump is not None:
        count = write_dump(dump, {name: (values[name], types[name].dtype) for name in dumped})
        report["dump"] = {"folder": str(dump), "tensors": count}
    rows = []
    for (name, (array, known)), path in zip(tensors, write_outputs(folder, by_label), strict=True):
        dtype = str(known if known is not None and known.coded else array.dtype)
        rows.append({"name": name, "dtype": dtype, "shape": list(array.shape), "file": str(path)})
    if as_json:
        print_json({"outputs": rows} | report)
    else:
        print_table(("output", "type", "file"), ((x["name"], f"{x['dtype']}{x['shape']}", x["file"]) for x in rows))
        if dump is not None:
            print(f"\nDumped {count} tensor{'s' * (count != 1)} to {printable(dump)}")
