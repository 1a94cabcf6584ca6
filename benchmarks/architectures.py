"""The catalogue's many architectures: the time of a run, and the time to a first result.

A part is a model's name, a kind such as `detection` or `speech_in`, `tuning` or `check`. A kind leaves out the check
set, which is timed only when it is asked for, or with no parts.
"""

import multiprocessing
import os
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

import nputwin
from benchmarks.child import IMPORTS
from benchmarks.peers import ONNX_RUNTIME, OPENVINO, Contestant, Feed, in_openvino, named_extents, onnx_runtime
from benchmarks.timing import US, Result, count, geometric_mean, interleave, seconds
from tests.models import architectures as catalogue
from tests.models.agreement import distance, sensitivity, tolerance

STRICT = f"{US}, strict"
_SETS = {"whole set": catalogue.NAMES, "tuning set": catalogue.TUNING_SET, "check set": catalogue.CHECK_SET}
_TURN_SECONDS = 0.05
_FEW_MODELS = 12


def select(parts: Sequence[str]) -> list[str]:
    groups = {"tuning": list(catalogue.TUNING_SET), "check": list(catalogue.CHECK_SET)}
    for name in catalogue.TUNING_SET:
        groups.setdefault(catalogue.kind(name).replace(" ", "_"), []).append(name)
    known = groups | {name: [name] for name in (*catalogue.NAMES, *catalogue.EXPORTS)}
    if unknown := [part for part in parts if part not in known]:
        raise ValueError(f"{unknown[0]!r} is neither a model of the catalogue nor one of {', '.join(groups)}")
    return list(dict.fromkeys(name for part in parts for name in known[part]))


def _each(parts: Sequence[str], measure: Callable[[str], Result]) -> Iterator[tuple[str, Result]]:
    """A model that fails is reported and left out, so that the others' figures are kept."""
    for name in select(parts):
        try:
            yield name, measure(name)
        except Exception:
            print(f"| {name} | FAILED |", flush=True)
            traceback.print_exc()


def _means(title: str, parts: Sequence[str], results: dict[str, Result], limit: float) -> Iterator[Result]:
    """Of each set that was asked for as a whole, or else of the models that were. A mean that lacks one says so."""
    asked = select(parts)
    sets = {name: members for name, members in _SETS.items() if set(members) <= set(asked)} or {"selection": asked}
    for name, members in sets.items():
        if len(found := [results[member] for member in members if member in results]) > 1:
            mean = geometric_mean(f"{title}: geometric mean of the {name}, {len(found)} models", found, limit)
            worst = max(found, key=lambda result: np.median(result.ratios))
            mean.note = f"the worst is {worst.case}, at {np.median(worst.ratios):.2f}"
            if len(found) < len(members):
                mean.limit, mean.note = None, f"{mean.note}; FAILED: {', '.join(sorted(set(members) - set(results)))}"
            yield mean


def _in_our_place(result: Result, contestant: str) -> Result:
    rounds = {name: times for name, times in result.rounds.items() if name not in result.aside}
    return Result(result.case, rounds | {US: result.rounds[contestant]})


def architectures(threads: int, parts: Sequence[str] = catalogue.NAMES) -> Iterator[Result]:
    """Against the faster of ONNX Runtime and OpenVINO, which are told the shapes beforehand."""
    results = {}
    for name, results[name] in _each(parts, partial(_steady_state, threads=threads)):
        yield results[name]
    yield from _means("A run", parts, results, 0.85)
    yield from _means("A strict run", parts, {name: _in_our_place(x, STRICT) for name, x in results.items()}, 1.0)


def _steady_state(name: str, threads: int) -> Result:
    path, feed = catalogue.load(name)
    ours, strict = (nputwin.InferenceSession(path, threads=threads, strict=x) for x in (False, True))
    contestants: dict[str, Contestant] = {
        US: partial(ours.run, None, feed),
        STRICT: partial(strict.run, None, feed),
        ONNX_RUNTIME: partial(onnx_runtime(path, threads, extents=named_extents(ours, feed)).run, None, feed),
    }
    notes, expected = [], contestants[ONNX_RUNTIME]()
    exact = onnx_runtime(path, threads, exact=True) if name.endswith("int8") else None
    expected = expected if exact is None else exact.run(None, feed)
    for runtime in (US, STRICT):
        if (found := distance(contestants[runtime](), expected)) > tolerance(name):
            noise = sensitivity(exact or onnx_runtime(path, threads), feed)
            assert found <= 5 * noise, (runtime, found)
            notes = [f"ill-conditioned: the last bits of the input move the output by {noise:.0%}"]
    try:
        openvino = in_openvino(path, feed, threads)
        if not (found := distance(openvino(), expected)) <= tolerance(name):
            notes.append(f"{OPENVINO}'s outputs differ by {found:.1%}")
        contestants[OPENVINO] = openvino
    except RuntimeError:
        notes.append(f"{OPENVINO} cannot run it")
    runs = round(_TURN_SECONDS / seconds(contestants[ONNX_RUNTIME]))
    times = interleave(contestants, rounds=3, runs=max(runs, 1), warms=runs > 1)
    return Result(name, times, 1.1, aside={STRICT: None}, note="; ".join(notes))


_COLD = f"{US}, empty cache"


def first_results(threads: int, parts: Sequence[str] = catalogue.NAMES) -> Iterator[Result]:
    """Loading and a first run, each time in a new process that is forked from one that has done the imports."""
    multiprocessing.set_forkserver_preload([__name__, *IMPORTS[US], *IMPORTS[ONNX_RUNTIME]])
    rounds, results = count(3 if len(select(parts)) <= _FEW_MODELS else 1), {}
    for name, results[name] in _each(parts, partial(_start_up, threads=threads, rounds=rounds)):
        yield results[name]
    yield from _means("A first result, warm cache", parts, results, 0.8)
    cold = {name: _in_our_place(result, _COLD) for name, result in results.items()}
    yield from _means("A first result, empty cache", parts, cold, 5)


def _start_up(name: str, threads: int, rounds: int) -> Result:
    path, feed = catalogue.load(name)
    path.read_bytes()  # so that no contestant waits for the disk
    times: dict[str, list[float]] = {_COLD: [], ONNX_RUNTIME: [], US: []}
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as cache:
            outputs = {}
            for runtime, series in times.items():
                with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as process:
                    taken, outputs[runtime] = process.submit(_first_run, runtime, path, feed, threads, cache).result()
                series.append(taken)
        assert distance(outputs[US], outputs[_COLD]) == 0, "the cache changed the result"
        if not name.endswith("int8") and (found := distance(outputs[US], outputs[ONNX_RUNTIME])) > tolerance(name):
            assert found <= 5 * sensitivity(onnx_runtime(path, threads), feed), found
    return Result(f"{name}, first result", times, 1.5, aside={_COLD: None})


def _first_run(runtime: str, path: Path, feed: Feed, threads: int, cache: str) -> tuple[float, list[np.ndarray]]:
    os.environ["NPUTWIN_CACHE_DIR"] = cache
    started = time.perf_counter()
    session = (
        onnx_runtime(path, threads) if runtime == ONNX_RUNTIME else nputwin.InferenceSession(path, threads=threads)
    )
    outputs = session.run(None, feed)
    return time.perf_counter() - started, outputs
