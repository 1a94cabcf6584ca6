"""Judging a TOSA graph: it is valid, an error or unpredictable."""

import enum
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from nputwin.dialects.flatbuffer import Unreadable
from nputwin.dialects.plugins import load_plugins
from nputwin.dialects.readers import read_tosa_model
from nputwin.dialects.tosa.reader import TosaGraph
from nputwin.dialects.tosa.rules import LEVELS, Mode, TosaNode
from nputwin.dialects.tosa.tensors import UNKNOWN, Declared, unpack
from nputwin.errors import Error, InvalidInput, InvalidModel, Unpredictable
from nputwin.formats.dtypes import Array
from nputwin.graph.types import PartialType
from nputwin.lang.checks import one_of
from nputwin.runtime.arrays import as_array
from nputwin.runtime.engine import Engine
from nputwin.runtime.runner import Runner, make_engine

_WORTH_COMPILING = 5e6
"""Below this, NumPy has finished before LLVM has compiled one kernel."""


class GraphStatus(enum.IntEnum):
    """The outcomes that TOSA defines. The numbers are also the exit statuses of `nputwin-tosa`."""

    TOSA_VALID = 0
    TOSA_UNPREDICTABLE = 1
    TOSA_ERROR = 2


class Verdict(Exception):
    """The graph is not valid. Any `Error`, in contrast, says that it could not be judged."""

    def __init__(self, message: str, status: GraphStatus = GraphStatus.TOSA_ERROR) -> None:
        super().__init__(message)
        self.status = status


@contextmanager
def _judged(*kinds: type[Error]) -> Iterator[None]:
    try:
        yield
    except Unreadable:
        raise
    except kinds as error:
        status = GraphStatus.TOSA_UNPREDICTABLE if isinstance(error, Unpredictable) else GraphStatus.TOSA_ERROR
        raise Verdict(str(error), status) from None


def _runner_of_all_nodes(graph: TosaGraph, engine: Engine) -> Runner:
    """A session skips what no output needs, but the verdict concerns every operator."""
    unread = {x for node in graph.nodes for x in node.outputs} - {x for n in graph.nodes for x in n.inputs}
    graph.outputs |= dict.fromkeys(sorted(unread - graph.outputs.keys()), PartialType())
    return Runner(graph, engine)


def _work(graph: TosaGraph) -> float:
    """Roughly, the elements that NumPy would touch."""
    total = 0.0
    for node in graph.nodes:
        if node.subgraphs or (isinstance(node, TosaNode) and node.is_dynamic):
            return math.inf
        operands, results = (
            [graph.declared[x] for x in names if x in graph.declared] for names in (node.inputs, node.outputs)
        )
        terms = math.prod(node.attributes.get("kernel", ()))
        if "CONV" in node.op_type or "MATMUL" in node.op_type:
            operands = [x for x in operands if x.element != "FP8UE8M0"]
            terms = max(
                (x.size // max(y.shape[-1:] or [1]) for x in operands[1:2] for y in results if y.size), default=1
            )
        total += max((x.size for x in operands), default=0) + sum(x.size for x in results) * max(terms, 1)
    return total


def read_without_values(model: object, level: str) -> TosaGraph:
    """Check what Arm's model checks before it evaluates anything. The graph's constants become inputs."""
    graph = read_tosa_model(model, Mode(LEVELS[level], cuts_reductions=True))
    for name in graph.constants:
        graph.inputs[name] = PartialType(graph.declared[name].dtype, graph.declared[name].shape)
    graph.constants = {}
    _runner_of_all_nodes(graph, make_engine("reference", None))
    return graph


class Evaluation:
    """A graph that has passed every check that needs no inputs. With no `engine`, its amount of work picks one."""

    def __init__(
        self,
        model: object,
        level: str,
        precise: bool = False,
        engine: str | None = "compiled",
        threads: int | None = None,
        plugins: Sequence[str] = (),
        cuts_reductions: bool = False,
    ) -> None:
        if level not in LEVELS:
            raise InvalidInput(f"tosa_level must be {one_of(LEVELS)}, not {level!r}")
        self._mode = Mode(LEVELS[level], precise, cuts_reductions)
        chosen = make_engine("float64" if precise else engine or "compiled", threads, strict=True, runs_once=True)
        with _judged(InvalidModel):
            self.graph = graph = read_tosa_model(model, self._mode)
            if plugins or graph.has_custom:  # looking for installed plug-ins would slow every short command
                load_plugins(plugins)
            if engine is None and not precise and _work(graph) < _WORTH_COMPILING:
                chosen = make_engine("reference", None)
            self._runner = _runner_of_all_nodes(graph, chosen)

    def run(self, feed: Mapping[str, Any]) -> dict[str, Array]:
        """Every output by name, the variables' too."""
        arrays, wanted = self.inputs(feed), tuple(self.graph.outputs)
        with _judged(InvalidModel, InvalidInput):
            return dict(zip(wanted, self._runner.run(wanted, arrays), strict=True))

    def inputs(self, feed: Mapping[str, Any]) -> dict[str, Array]:
        """In the graph's types. A variable that has no first value starts as zeros."""
        graph, arrays = self.graph, {}
        for name in feed.keys() - graph.inputs.keys():
            raise InvalidInput(f"the graph has no input {name!r}; it has {list(graph.parameters)}")
        for name in graph.inputs:
            declared, held = graph.declared[name], self._mode.held_as(graph.declared[name])
            if name in feed:
                arrays[name] = _as_input(as_array(feed[name], f"input {name!r}", held), name, declared, self._mode)
            elif name in graph.parameters:
                raise InvalidInput(f"input {name!r} ({declared}) is missing")
            elif name not in graph.constants:
                arrays[name] = np.zeros([abs(extent) for extent in declared.shape], held.numpy)
        return arrays


def _as_input(array: Array, name: str, declared: Declared, mode: Mode) -> Array:
    """As in Arm's model, only the number of elements must match, and narrow floats may come as raw or packed bytes."""
    dtype, kind = declared.dtype, array.dtype.kind
    refusal = f"input {name!r} must be {declared}, not {array.dtype}{list(array.shape)}"
    is_packed = dtype.bits < 8 and array.dtype == np.uint8
    if UNKNOWN in declared.shape:
        shape = (*array.shape[:-1], array.shape[-1] * 8 // dtype.bits) if is_packed and array.ndim else array.shape
        if not declared.may_be(declared._replace(shape=shape)) or not array.size:
            raise InvalidInput(refusal)
        declared = declared._replace(shape=shape)
    if array.size != (declared.size_bytes if is_packed else declared.size):
        raise InvalidInput(refusal)
    array = unpack(array.tobytes(), declared, name) if is_packed else array.reshape(declared.shape)
    if dtype.is_integer and kind in "iu":
        if kind == "u" and array.itemsize == dtype.itemsize:  # RESCALE may read the bits as unsigned
            array = array.view(dtype.numpy)
        half = 1 << (declared.bits - 1)
        if array.size and not -half <= int(array.min()) <= int(array.max()) < half:
            raise InvalidInput(f"{refusal} with values from {array.min()} to {array.max()}")
        array = array.astype(dtype.numpy, copy=False)
    is_raw = array.dtype.type is np.void or (dtype.bits == 8 and array.dtype == np.uint8)
    if dtype.is_narrow and is_raw and array.itemsize == dtype.itemsize:
        array = array.view(dtype.numpy)
    if array.dtype == dtype.numpy:
        return mode.held(array, declared)
    if array.dtype != mode.held_as(declared).numpy:
        raise InvalidInput(refusal)
    return array
