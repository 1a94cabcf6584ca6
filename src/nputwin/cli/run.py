"""`nputwin run`."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any

import typer

from nputwin.cli import options, samples
from nputwin.cli.files import write_outputs
from nputwin.cli.inputs import graph_of, read_inputs, read_node_list
from nputwin.cli.output import print_json, print_table, printable, progress
from nputwin.cli.sample_files import Shared
from nputwin.compare.sources.dumps.indexed import write_dump
from nputwin.datasets.samples import Sample, Summary, sweep
from nputwin.dialects.readers import ModelFile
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


def _run_once(
    session: InferenceSession, feed: Mapping[str, Any], folder: Path, dump: Path | None, patterns: Sequence[str]
) -> tuple[list[dict[str, Any]], int]:
    """A row for each file of the outputs, and the number of tensors that were dumped."""
    if dump is None:
        dumped, types = [], dict(session._interface.outputs)
        values = dict(zip(session._outputs, session.run(None, feed), strict=True))
    else:
        types, arrays = session._runner.types, session._arrays(feed)
        dumped = _dumped(session._graph, arrays, patterns or ["*"])
        wanted = tuple(dict.fromkeys([*session._outputs, *dumped]))
        values = dict(zip(wanted, beside(session._runner.run(wanted, arrays), ()), strict=True))
    results = [(name, values[name]) for name in session._outputs]
    tensors = [(label, (array, types[name].dtype)) for name, value in results for label, array in _tensors(name, value)]
    if len(by_label := dict(tensors)) < len(tensors):
        raise InvalidInput(
            f"{session._origin}: an output has the name of a sequence's tensor, so they would share a file"
        )
    count = 0 if dump is None else write_dump(dump, {name: (values[name], types[name].dtype) for name in dumped})
    rows = []
    for (name, (array, known)), path in zip(tensors, write_outputs(folder, by_label), strict=True):
        dtype = str(known if known is not None and known.coded else array.dtype)
        rows.append({"name": name, "dtype": dtype, "shape": list(array.shape), "file": str(path)})
    return rows, count


@dataclass(frozen=True)
class _Job:
    shared: Shared
    engine: str
    device: str
    threads: int | None
    strict: bool
    dump: Path | None
    patterns: tuple[str, ...]
    narrow: tuple[Any, ...]
    """Nothing, or the session's precision, keep and saturate."""

    def identity(self) -> object:
        """The number of threads changes no bit."""
        return ["run", self.shared.identity(), self.engine, self.device, self.strict, self.patterns, *self.narrow]

    def session(self, model: ModelFile) -> InferenceSession:
        more = dict(zip(("precision", "keep", "saturate"), self.narrow, strict=False))
        more |= {"engine": self.engine, "threads": self.threads, "strict": self.strict, "device": self.device}
        return InferenceSession(model, plugins=self.shared.plugins, **more)

    def load(self) -> samples.Work:
        session = self.session(self.shared.model)
        graph = graph_of(session)
        given = self.shared.given(graph)
        if self.patterns:
            _dumped(session._graph, graph.inputs, self.patterns)  # a pattern that matches nothing is one error

        def work(sample: Sample, folder: Path) -> Summary:
            if dump := self.dump and self.dump / sample.name:
                sweep(dump)
            rows, _ = _run_once(
                session, self.shared.with_sample(sample.path, graph, given), folder, dump, self.patterns
            )
            return {"outputs": [row | {"file": Path(row["file"]).name} for row in rows]}

        return work


def run(
    model: options.Model,
    folder: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="Where to write NAME.npy files.")],
    inputs: options.Inputs = None,
    casts: options.Cast = False,
    engine: options.Engine = "compiled",
    device: options.Device = "cpu",
    threads: options.Threads = None,
    strict: options.Strict = False,
    plugins: options.Plugins = None,
    as_json: options.Json = False,
    dump: options.Dump = None,
    patterns: options.DumpOnly = None,
    source: options.Samples = None,
    scheduler: options.Scheduler = None,
    storage: Annotated[options.Storage | None, typer.Option("--as", help="Round as a device with this type.")] = None,
    keep: Annotated[
        Path | None, typer.Option(metavar="FILE", help="With --as: nodes to keep wide, one a line.")
    ] = None,
    saturate: options.Saturate = False,
    arithmetic: options.Arithmetic = None,
    signature: options.Signature = None,
) -> None:
    """Run a model, and write each output to a file."""
    if patterns and dump is None:
        raise InvalidInput("--dump-only needs --dump DIR")
    if scheduler is not None and source is None:
        raise InvalidInput("--scheduler needs --samples DIR")
    if storage is None and (keep or saturate):
        raise InvalidInput(f"{'--keep' if keep else '--saturate'} needs --as")
    narrow = () if storage is None else (storage.value, read_node_list(keep) if keep else (), saturate)
    shared = Shared.of(ModelFile(model, arithmetic, signature), plugins, inputs, casts)
    strict = strict or dump is not None
    job = _Job(shared, engine, device, threads, strict, dump and dump.absolute(), tuple(patterns or ()), narrow)
    if source is not None:
        outcomes = samples.process(job, source, [folder, *filter(None, [dump])], scheduler)
        if as_json:
            print_json(samples.as_json(outcomes, folder))
        else:
            samples.print_counts(outcomes, folder)
        raise typer.Exit(samples.exit_status(outcomes))
    with progress(f"Loading {model.name}"):
        session = job.session(ModelFile(model, arithmetic, signature))
    feed = read_inputs(inputs or (), graph_of(session), casts)
    with progress("Compiling and running"):
        rows, count = _run_once(session, feed, folder, dump, patterns or ())
    if as_json:
        print_json({"outputs": rows} | ({} if dump is None else {"dump": {"folder": str(dump), "tensors": count}}))
    else:
        print_table(("output", "type", "file"), ((x["name"], f"{x['dtype']}{x['shape']}", x["file"]) for x in rows))
        if dump is not None:
            print(f"\nDumped {count} tensor{'s' * (count != 1)} to {printable(dump)}")
