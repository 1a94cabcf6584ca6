"""A compiled NNRt model."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from nputwin.errors import InvalidInput, InvalidModel, LimitExceeded, Unsupported
from nputwin.formats.dtypes import Array
from nputwin.graph.source import SourceGraph
from nputwin.graph.types import PartialType
from nputwin.nnrt.enums import refusal, require
from nputwin.runtime.arrays import as_array
from nputwin.runtime.runner import Runner, make_engine

_CODES = {
    InvalidInput: "INVALID_PARAMETER",
    InvalidModel: "INVALID_PARAMETER",
    LimitExceeded: "MEMORY_ERROR",
    Unsupported: "UNSUPPORTED",
}


@contextmanager
def _with_return_codes() -> Iterator[None]:
    try:
        yield
    except tuple(_CODES) as error:
        raise refusal(_CODES[type(error)], error) from None


def _agree(declared: PartialType, found: PartialType) -> bool:
    if found.dtype not in (None, declared.dtype) or declared.shape is None or found.shape is None:
        return found.dtype in (None, declared.dtype)
    if declared.shape == (1,) and found.shape == ():  # a descriptor cannot be given a shape of length 0
        return True
    pairs = zip(declared.shape, found.shape, strict=False)
    return len(declared.shape) == len(found.shape) and all(
        a is None or not isinstance(b, int) or a == b for a, b in pairs
    )


class Executor:
    """Made by `Model.compile`. Any number of threads may run it at once."""

    def __init__(
        self,
        graph: SourceGraph,
        declared: Mapping[str, PartialType],
        inputs: Sequence[str],
        outputs: Sequence[str],
        engine: str,
        threads: int | None,
    ) -> None:
        self._declared, self._inputs, self._outputs = declared, inputs, tuple(outputs)
        with _with_return_codes():
            graph.sort()
            self._runner = Runner(graph, make_engine(engine, threads))
        self._writers = {name: node for node in graph.nodes_for(outputs) for name in node.outputs}
        for name in self._writers:
            self._require_declared(name, self._runner.types[name])

    def run(self, inputs: Sequence[Any]) -> list[Array]:
        """Take arrays in the order of the model's inputs, and return new arrays in the order of its outputs."""
        require(isinstance(inputs, Sequence), f"inputs must be a list of arrays, not a {type(inputs).__name__}")
        require(len(inputs) == len(self._inputs), f"the model takes {len(self._inputs)} inputs, not {len(inputs)}")
        with _with_return_codes():
            arrays = {
                x: as_array(item, x, self._declared[x].dtype) for x, item in zip(self._inputs, inputs, strict=True)
            }
            results = self._runner.run(self._outputs, arrays)
        for name, result in zip(self._outputs, results, strict=True):
            self._require_declared(name, PartialType(None, result.shape))
        return [
            x.reshape(1) if self._declared[name].shape == (1,) else x
            for name, x in zip(self._outputs, results, strict=True)
        ]

    def _require_declared(self, name: str, found: PartialType) -> None:
        declared = self._declared[name]
        if not _agree(declared, found):
            found = found._replace(dtype=found.dtype or declared.dtype)
            raise refusal("INVALID_PARAMETER", f"{self._writers[name]}: {name} is declared {declared}, but is {found}")
