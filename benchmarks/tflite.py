"""Integer TFLite models, beside LiteRT with XNNPACK, which does not give the reference kernels' bits."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter

import nputwin
from benchmarks.timing import US, Result, geometric_mean, interleave, seconds
from tests.clients.test_tensorflow import LARGE, converted
from tests.tflite import oracles

_PUBLIC: tuple[str, ...] = ("ad01_int8", "kws_ref_model", "pretrainedResnet_quant", "vww_96_int8", "str_ww_ref_model")
_PUBLIC += ("mobilenet_v2_quantized_1x3x224x224",)


def tflite(threads: int) -> Iterator[Result]:
    """NPUTWIN_TEST_DATA names the folder with MLPerf Tiny's models and MobileNetV2."""
    folder, results = Path(os.environ["NPUTWIN_TEST_DATA"], "tflite/models"), []
    for path in (*(folder / f"{name}.tflite" for name in _PUBLIC), *map(converted, LARGE)):
        theirs, ours = Interpreter(str(path), num_threads=threads), nputwin.InferenceSession(path, threads=threads)
        inputs = oracles.seeded_inputs(ours.get_inputs(), np.random.default_rng(0))
        feed = {x.name: array for x, array in zip(ours.get_inputs(), inputs, strict=True)}
        contestants = {US: partial(ours.run, None, feed), "XNNPACK": partial(oracles.calling(theirs), inputs)}
        runs = max(round(0.03 / seconds(contestants["XNNPACK"])), 3)
        results.append(Result(path.stem, interleave(contestants, 5, runs), 1.25))
        yield results[-1]
    yield geometric_mean("TFLite, geometric mean", results, 0.9)
