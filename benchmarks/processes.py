"""What a new process pays: the time to its first result, and its peak memory."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.peers import ONNX_RUNTIME, Feed
from benchmarks.timing import US, Result, count, interleave
from tests.models import catalogue

COLD = f"{US}, empty cache"


class Cost(NamedTuple):
    seconds: float
    peak_bytes: float
    norm: float


def costs(ours: Path, theirs: Path, feeds: Sequence[Feed], threads: int, rounds: int) -> dict[str, list[Cost]]:
    """Each round starts with an empty cache of kernels, which its first process fills."""
    found: dict[str, list[Cost]] = {COLD: [], ONNX_RUNTIME: [], US: []}
    for _ in range(count(rounds)):
        with tempfile.TemporaryDirectory() as folder:
            files = [Path(folder, f"{number}.npz") for number in range(len(feeds))]
            for file, feed in zip(files, feeds, strict=True):
                np.savez(file, **feed)
            for name, series in found.items():
                runtime, model = (name, theirs) if name == ONNX_RUNTIME else (US, ours)
                command = [sys.executable, "-m", "benchmarks.child", runtime, str(threads), model, *files]
                printed = subprocess.check_output(command, env=os.environ | {"NPUTWIN_CACHE_DIR": f"{folder}/cache"})
                series.append(Cost(*map(float, printed.split())))
    norms = [cost.norm for series in found.values() for cost in series]
    np.testing.assert_allclose(norms, norms[0], rtol=2e-2)
    return found


def start_up(threads: int, names: Sequence[str] = ("minilm", "bert")) -> Iterator[Result]:
    for name in names:
        title, warm_limit, cold_limit = {"minilm": ("MiniLM", 4, 30), "bert": ("BERT-base", 2, None)}[name]
        path, feed = catalogue.load(name)
        times = {key: [x.seconds for x in series] for key, series in costs(path, path, [feed], threads, 5).items()}
        for cache, ours, limit in (("warm", US, warm_limit), ("empty", COLD, cold_limit)):
            rounds = {US: times[ours], ONNX_RUNTIME: times[ONNX_RUNTIME]}
            yield Result(f"{title}, load and first result, {cache} cache", rounds, limit)


_SCRIPT = """
import sys, numpy, onnxruntime
session = onnxruntime.InferenceSession(sys.argv[1])
numpy.save("theirs.npy", session.run(None, dict(numpy.load("inputs.npz")))[0])
"""


def run_command(threads: int) -> Iterator[Result]:
    """Whole processes with their imports, and a warm cache."""
    path, feed = catalogue.load("resnet50")
    with tempfile.TemporaryDirectory() as folder:
        np.savez(Path(folder, "inputs.npz"), **feed)
        commands = {
            US: [sys.executable, "-m", "nputwin", "run", path, "-i", "inputs.npz", "-o", "ours"],
            f"a script with {ONNX_RUNTIME}": [sys.executable, "-c", _SCRIPT, path],
        }
        runs = {name: partial(subprocess.check_output, command, cwd=folder) for name, command in commands.items()}
        times = interleave(runs, rounds=5, runs=1)
        ours, theirs = (np.load(x) for x in (*Path(folder, "ours").iterdir(), Path(folder, "theirs.npy")))
    np.testing.assert_allclose(ours, theirs, atol=1e-4 * abs(theirs).max())
    yield Result("nputwin run on ResNet-50, the whole command", times, 1.2)


def peak_memory(threads: int, names: Sequence[str] = ("bert", "smollm2")) -> Iterator[Result]:
    """The resident memory of the whole process, with its libraries and the pages of files that it has mapped."""
    for name in names:
        if name == "smollm2":
            title, files = "SmolLM2-135M, a prompt and a token", [catalogue.smollm2_file(x) for x in (False, True)]
            feeds = [catalogue.smollm2_feed(256, 0), catalogue.smollm2_feed(1, 256)]
        else:
            path, feed = catalogue.load(name)
            title, files, feeds = {"bert": "BERT-base"}.get(name, name), [path, path], [feed, feed]
        peaks = {key: [x.peak_bytes for x in series] for key, series in costs(*files, feeds, threads, 1).items()}
        yield Result(f"Peak memory, {title}", peaks, 1, "MB", aside={COLD: None})
