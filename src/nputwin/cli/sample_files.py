"""The files that a sample is run with: its own, and those that all samples share."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Self

from nputwin.cli.inputs import assigned_files, read_inputs, read_named
from nputwin.compare.sources.observations import refuse_unknown_inputs
from nputwin.datasets.samples import file_digests, model_digest
from nputwin.dialects.readers import ModelFile, read_model
from nputwin.graph.source import SourceGraph


class Shared(NamedTuple):
    """The files that every sample is run with, by paths that mean the same in any working folder."""

    model: ModelFile
    plugins: tuple[Path, ...]
    inputs: tuple[str, ...]
    home: Path
    """What the paths in `inputs` are relative to. Only the model can tell where those start."""
    casts: bool

    @classmethod
    def of(cls, model: ModelFile, plugins: Sequence[Path] | None, inputs: Sequence[str] | None, casts: bool) -> Self:
        return cls(
            replace(model, path=model.path.absolute()),
            tuple(x.absolute() for x in plugins or ()),
            tuple(inputs or ()),
            Path.cwd(),
            casts,
        )

    def given(self, graph: SourceGraph) -> dict[str, Any]:
        given = read_inputs(self.inputs, graph, self.casts, self.home)
        refuse_unknown_inputs(graph, given)
        return given

    def identity(self) -> list[object]:
        graph = read_model(self.model)
        inputs = [(name, file_digests(file)) for name, file in assigned_files(self.inputs, graph.inputs, self.home)]
        choices = [*["cast"] * self.casts, *filter(None, (self.model.arithmetic, self.model.signature))]
        return [model_digest(graph), [file_digests(path) for path in self.plugins], inputs, *choices]

    def with_sample(self, path: Path, graph: SourceGraph, given: Mapping[str, Any]) -> dict[str, Any]:
        """The given inputs, and the rest from a sample. Types are held to the rules of `-i`."""
        return {**given, **read_named(path, graph, given, self.casts)}
