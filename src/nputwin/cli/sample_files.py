"""The files that a sample is run with: its own, and those that all samples share."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

from nputwin.cli.files import assigned_files, read_inputs
from nputwin.compare.dumps.dump import open_dump
from nputwin.compare.dumps.npy import narrowed
from nputwin.compare.dumps.stored import reading
from nputwin.compare.observations import refuse_unknown_inputs
from nputwin.compare.samples import file_digests, model_digest
from nputwin.dialects.files import read_model
from nputwin.errors import InvalidInput
from nputwin.formats import dtypes
from nputwin.graph.source import SourceGraph


class Shared(NamedTuple):
    """The files that every sample is run with, by paths that mean the same in any working folder."""

    model: Path
    plugins: tuple[Path, ...]
    inputs: tuple[str, ...]
    home: Path
    """What the paths in `inputs` are relative to. Only the model can tell where those start."""

    @classmethod
    def of(cls, model: Path, plugins: Sequence[Path] | None, inputs: Sequence[str] | None) -> Self:
        return cls(model.absolute(), tuple(x.absolute() for x in plugins or ()), tuple(inputs or ()), Path.cwd())

    def given(self, graph: SourceGraph) -> dict[str, Any]:
        given = read_inputs(self.inputs, graph.inputs, self.home)
        refuse_unknown_inputs(graph, given)
        return given

    def identity(self) -> list[object]:
        graph = read_model(self.model)
        inputs = [(name, file_digests(file)) for name, file in assigned_files(self.inputs, graph.inputs, self.home)]
        return [model_digest(graph), [file_digests(path) for path in self.plugins], inputs]


def read_sample(path: Path, graph: SourceGraph, given: Mapping[str, Any]) -> dict[str, Any]:
    """The given inputs, and the rest from a sample in any form of a dump. Types are held to the rules of `-i`."""
    dump, found = open_dump(path, graph), {}
    for name, declared in graph.inputs.items():
        if name in dump and name not in given and not declared.containers:
            array = dump.load(name, declared.dtype or dtypes.float32, None)
            with reading(f"{path}: {name!r}"):
                found[name] = narrowed(array, declared.dtype)
    if not found:
        wanted = [name for name in graph.inputs if name not in given]
        raise InvalidInput(f"{path}: holds none of the inputs {wanted}, but {[*dump.names, *dump.unmatched][:5]}")
    return {**given, **found}
