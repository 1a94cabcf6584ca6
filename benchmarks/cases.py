"""The list of benchmarks, and running some of them on a number of threads."""

import os
from importlib import import_module

from benchmarks.timing import Result

CASES = {
    "minilm": "minilm",
    "scaled_masked_softmax": "operators",
    "dequant_swiglu_quant": "operators",
    "sdot": "operators",
    "sip_level_1": "sip",
    "sip_level_2": "sip",
    "cgemm": "sip",
    "sip_call": "sip",
    "tosa": "tosa",
    "models": "models",
    "attention": "serving",
    "memory_bound": "serving",
    "nnrt_mobilenet": "nnrt",
    "start_up": "minilm",
    "new_length": "minilm",
}


def measure(names: list[str], threads: int) -> list[Result]:
    """In a new process, which is held to its processors before any library counts them."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])
    os.environ.update(OMP_NUM_THREADS=str(threads), OPENBLAS_NUM_THREADS=str(threads))
    os.environ.pop("OPENBLAS_CORETYPE", None)
    return [result for name in names for result in getattr(import_module(f"benchmarks.{CASES[name]}"), name)(threads)]
