"""Running a TOSA graph as Arm's `tosa_reference_model` module does."""

import os as _os
import sys as _sys
from collections.abc import Sequence as _Sequence
from pathlib import Path as _Path
from typing import Any as _Any

from nputwin.errors import InvalidInput as _InvalidInput
from nputwin.files import write_files as _write_files
from nputwin.formats.dtypes import Array as _Array
from nputwin.tosa import _evaluation
from nputwin.tosa._evaluation import GraphStatus

__all__ = ["GraphStatus", "run"]

_IGNORED = {"inst_id", "is_unbuffered", "debug_mode", "verbosity", "fp_format", "threading_policy"}
_IGNORED |= {"dump_intermediates", "initialize_variable_tensor_from_numpy"}


def run(
    tosa_binary: bytes | str | _os.PathLike[str],
    inputs: _Sequence[_Any],
    *,
    precise_mode: int = 0,
    tosa_level: str = "NONE",
    debug_filename: str | None = None,
    **logging_options: object,
) -> tuple[list[_Array], GraphStatus]:
    """Run a graph, given as a file's bytes or its path, on inputs in the graph's order.

    Unless the status is `TOSA_VALID` there are no outputs, and the reason goes to `debug_filename` or to stderr. What
    cannot be judged, such as a corrupt file or an input of the wrong size, raises `nputwin.Error`.
    The options that only steer the log of Arm's model are accepted, and have no effect.
    """
    for name in logging_options.keys() - _IGNORED:
        raise _InvalidInput(f"run has no option {name!r}")
    try:
        evaluation = _evaluation.Evaluation(tosa_binary, tosa_level, bool(precise_mode))
        names = evaluation.graph.parameters
        if not isinstance(inputs, list | tuple) or len(inputs) != len(names):
            raise _InvalidInput(f"inputs must be a list with an array for each of {list(names)}")
        results = evaluation.run(dict(zip(names, inputs, strict=True)))
    except _evaluation.Verdict as verdict:
        if debug_filename is None:
            print(verdict, file=_sys.stderr)
        else:
            _write_files({_Path(debug_filename): f"{verdict}\n".encode(errors="backslashreplace")}, "the log")
        return [], verdict.status
    return [results[name] for name in evaluation.graph.results], GraphStatus.TOSA_VALID
