"""The Python module of Arm's TOSA reference model."""

import enum
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from nputwin.dialects.tosa.tensors import UNKNOWN, Declared
from nputwin.errors import Error
from nputwin.formats.dtypes import Array
from nputwin.locks import fork_safe_lock
from nputwin.tosa._evaluation import Evaluation, Verdict, read_without_values

__all__ = ["GraphStatus", "ThreadingPolicy", "run"]

_MAX_KEPT_GRAPHS = 32  # ExecuTorch runs each partition of a model in turn, for each sample.
_MAX_KEPT_BYTES = 256 << 20

_kept: dict[tuple[bytes, str, bool], Evaluation] = {}
_lock = fork_safe_lock()


class _Enum(enum.Enum):
    """Like pybind11's, a member converts to its number but is not equal to it."""

    def __index__(self) -> int:
        return self.value


class GraphStatus(_Enum):
    TOSA_VALID = 0
    TOSA_UNPREDICTABLE = 1
    TOSA_ERROR = 2


class ThreadingPolicy(_Enum):
    AUTOMATIC = 0
    INHERIT = 1


def run(
    tosa_binary: bytes,
    inputs: Sequence[Array],
    *,
    inst_id: int = 0,
    debug_filename: str | None = None,
    is_unbuffered: bool = False,
    debug_mode: str | None = None,
    verbosity: str = "NONE",
    dump_intermediates: int = 0,
    initialize_variable_tensor_from_numpy: int = 0,
    fp_format: str = "0.5",
    precise_mode: int = 0,
    bounds_mode: bool = False,
    tosa_level: str = "NONE",
    threading_policy: ThreadingPolicy = ThreadingPolicy.AUTOMATIC,
) -> tuple[list[Array], GraphStatus]:
    """Run a graph on inputs in its own order. Only an input's bytes count, whatever its dtype.

    A graph whose types, shapes or attributes are wrong raises ValueError. One that fails on its tensors' values gives
    a status and outputs of zeros, and the reason goes to `debug_filename` or to stderr.
    """
    if not isinstance(tosa_binary, bytes | bytearray):
        raise TypeError(f"tosa_binary must be the bytes of a .tosa file, not a {type(tosa_binary).__name__}")
    if not isinstance(inputs, Sequence) or not all(isinstance(x, np.ndarray) for x in inputs):
        raise TypeError("inputs must be a list of NumPy arrays")
    if bounds_mode:
        raise ValueError("bounds_mode is not supported; `nputwin-tosa --precise_mode=1` writes a test's bounds")
    data = bytes(tosa_binary)
    try:
        try:
            evaluation = _load(data, tosa_level, bool(precise_mode))
            results = evaluation.run(_feed(evaluation, inputs))
        except Verdict as verdict:
            graph = read_without_values(data, tosa_level)
            if debug_filename is None:
                print(verdict, file=sys.stderr)
            else:
                Path(debug_filename).write_text(f"{verdict}\n", "utf-8")
            types = [graph.declared[name] for name in graph.results]
            zeros = [np.zeros([abs(extent) for extent in x.shape], x.dtype.numpy) for x in types]
            return [_as_output(x) for x in zeros], GraphStatus(verdict.status)
    except Error as error:
        raise ValueError(f"Invalid TOSA graph: {error}") from None
    return [_as_output(results[name]) for name in evaluation.graph.results], GraphStatus.TOSA_VALID


def _load(data: bytes, level: str, precise: bool) -> Evaluation:
    key = (data, level, precise)
    with _lock:
        evaluation = _kept.pop(key, None) or Evaluation(*key, engine=None, cuts_reductions=True)
        if not evaluation.graph.has_custom:  # A custom operator may be registered anew between two calls.
            _kept[key] = evaluation
        while len(_kept) > 1 and (len(_kept) > _MAX_KEPT_GRAPHS or sum(len(x[0]) for x in _kept) > _MAX_KEPT_BYTES):
            del _kept[next(iter(_kept))]
    return evaluation


def _feed(evaluation: Evaluation, inputs: Sequence[Array]) -> dict[str, Array]:
    graph = evaluation.graph
    if len(inputs) != len(graph.parameters):
        raise ValueError(f"Invalid inputs: the graph takes {list(graph.parameters)}, but {len(inputs)} are given")
    feed = {name: _as_input(x, name, graph.declared[name]) for name, x in zip(graph.parameters, inputs, strict=True)}
    try:
        return evaluation.inputs(feed)
    except Error as error:
        raise ValueError(f"Invalid inputs: {error}") from None


def _as_input(array: Array, name: str, declared: Declared) -> Array:
    if UNKNOWN in declared.shape or declared.dtype.bits < 8:  # then the array's own shape and type count
        return array.view(declared.dtype.numpy) if array.dtype == np.uint16 else array
    needed = declared.size * declared.dtype.itemsize
    if array.nbytes != needed or array.dtype.hasobject:
        found = f"{array.dtype}{list(array.shape)}"
        raise ValueError(f"Invalid inputs: {name!r} is {declared}, which takes {needed} bytes, but {found} is given")
    raw = array.ravel().view(np.uint8)
    return raw != 0 if declared.element == "BOOL" else raw.view(declared.dtype.numpy)


def _as_output(array: Array) -> Array:
    """A type that NumPy itself lacks leaves as void bytes."""
    return array if issubclass(array.dtype.type, np.number | np.bool_) else array.view(f"V{array.itemsize}")
