"""A compiled NNRt model."""

from collections.abc import Sequence
from typing import Any

from nputwin.formats.dtypes import Array
from nputwin.graph.source import SourceGraph
from nputwin.nnrt.enums import require, with_return_codes
from nputwin.runtime.arrays import as_array
from nputwin.runtime.runner import Runner, make_engine


class Executor:
    """Made by `Model.compile`. Any number of threads may run it at once."""

    def __init__(
        self, graph: SourceGraph, inputs: Sequence[str], outputs: Sequence[str], engine: str, threads: int | None
    ) -> None:
        self._inputs, self._count = [(name, graph.inputs[name].dtype) for name in inputs], len(outputs)
        self._wanted = (*outputs, *(name for name in graph.outputs if name not in outputs))
        with with_return_codes():
            self._runner = Runner(graph, make_engine(engine, threads))

    def run(self, inputs: Sequence[Any]) -> list[Array]:
        """Take arrays in the order of the model's inputs, and return new arrays in the order of its outputs."""
        require(isinstance(inputs, Sequence), f"inputs must be a list of arrays, not a {type(inputs).__name__}")
        require(len(inputs) == len(self._inputs), f"the model takes {len(self._inputs)} inputs, not {len(inputs)}")
        with with_return_codes():
            arrays = {name: as_array(x, name, dtype) for (name, dtype), x in zip(self._inputs, inputs, strict=True)}
            return self._runner.run(self._wanted, arrays)[: self._count]
