"""What a new process pays: the time to its first result, and its peak memory."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.peers import ONNX_RUNTIME, Feed
from benchmarks.timing import US, Result, count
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
