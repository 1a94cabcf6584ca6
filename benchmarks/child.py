"""One runtime alone in a new process: `python -m benchmarks.child RUNTIME THREADS MODEL FEED.npz ...`.

It prints the seconds from after its imports to its first result, the most bytes that it ever held, and the norm of
its first result.
"""

import re
import sys
import time
from importlib import import_module
from pathlib import Path

import numpy as np

from benchmarks.peers import ONNX_RUNTIME, onnx_runtime
from benchmarks.timing import US

IMPORTS = {US: ("nputwin.runtime.session", "nputwin.dialects.onnx.reader"), ONNX_RUNTIME: ("onnxruntime",)}


def main(runtime: str, threads: str, model: str, *files: str) -> None:
    first, *later = (dict(np.load(file)) for file in files)
    for module in IMPORTS[runtime]:
        import_module(module)
    started = time.perf_counter()
    if runtime == US:
        session = import_module("nputwin").InferenceSession(model, threads=int(threads))
    else:
        session = onnx_runtime(model, int(threads))
    result = session.run(None, first)[0]
    seconds = time.perf_counter() - started
    for feed in later:
        session.run(None, feed)
    # Not getrusage, whose peak starts from the parent's.
    peak_kib = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text("utf-8"))[0]
    print(seconds, 1024 * int(peak_kib), np.linalg.norm(result.astype(np.float64)))


if __name__ == "__main__":
    main(*sys.argv[1:])
