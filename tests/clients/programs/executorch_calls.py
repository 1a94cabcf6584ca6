"""Saving the calls that a program makes of `tosa_reference_model`, and making them again.

Exporting takes far longer than running a graph, so a saved call is the cheap way to ask the same question twice.

python executorch_calls.py FOLDER ...    # prints a line of JSON for each saved call
"""

import itertools
import json
import sys
import time
from pathlib import Path

import numpy as np
import tosa_reference_model

_run = tosa_reference_model.run


def _attempt(graph, inputs, **options):
    """The status's name or the exception's, the outputs, and the exception."""
    try:
        outputs, status = _run(graph, inputs, **options)
    except Exception as error:
        return type(error).__name__, [], error
    return status.name, outputs, None


def record(folder):
    """Until the next `record`, save each call in the folder as N.tosa and N.npz."""
    numbers = itertools.count()

    def run(graph, inputs, **options):
        folder.mkdir(parents=True, exist_ok=True)
        path = folder / f"{next(numbers)}.tosa"
        path.write_bytes(graph)
        status, outputs, error = _attempt(graph, inputs, **options)
        arrays = {f"{side}{n}": x for side, listed in (("in", inputs), ("out", outputs)) for n, x in enumerate(listed)}
        np.savez(path.with_suffix(".npz"), status=status, **arrays)
        if error:
            raise error
        return outputs, getattr(tosa_reference_model.GraphStatus, status)

    tosa_reference_model.run = run


def _difference(found, saved):
    if [(x.dtype, x.shape) for x in found] != [(x.dtype, x.shape) for x in saved]:
        return "types"
    kinds = {x.dtype.kind for x, y in zip(found, saved, strict=True) if x.tobytes() != y.tobytes()}
    return "integers" if kinds - set("fV") else "floats" if kinds else None


def replay(path):
    """How this process's `tosa_reference_model` differs from the one that was recorded."""
    with np.load(path) as saved:
        inputs, outputs = ([saved[name] for name in saved.files if name.startswith(side)] for side in ("in", "out"))
        expected = str(saved["status"])
    graph, start = path.with_suffix(".tosa").read_bytes(), time.process_time()
    status, found, error = _attempt(graph, inputs)
    seconds = time.process_time() - start
    differs = "status" if status != expected else _difference(found, outputs) if status == "TOSA_VALID" else None
    return {"call": str(path), "differs": differs, "status": status, "error": str(error or ""), "seconds": seconds}


if __name__ == "__main__":
    for folder in sys.argv[1:]:
        for path in sorted(Path(folder).rglob("*.npz")):
            print(json.dumps(replay(path)), flush=True)
