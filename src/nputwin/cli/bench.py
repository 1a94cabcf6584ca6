"""`nputwin bench`."""

import math
import statistics
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from nputwin.cli import options
from nputwin.cli.inputs import graph_of, read_inputs
from nputwin.cli.output import print_json, print_table
from nputwin.cli.profile import print_report, report, write_trace
from nputwin.dialects.readers import ModelFile, read_model
from nputwin.errors import InvalidInput
from nputwin.formats import dtypes
from nputwin.formats.casts import cast
from nputwin.formats.dtypes import Array
from nputwin.graph.limits import require_memory
from nputwin.graph.types import PartialType
from nputwin.jit.quota import available_threads
from nputwin.runtime.profiling.timing import profile
from nputwin.runtime.session import InferenceSession


def bench(
    model: options.Model,
    inputs: options.Inputs = None,
    casts: options.Cast = False,
    dims: Annotated[
        list[str] | None, typer.Option("--dim", metavar="NAME=N", help="A named extent of the inputs that are made up.")
    ] = None,
    runs: Annotated[int, typer.Option(min=1, metavar="N", help="How many runs to time.")] = 20,
    engine: options.Engine = "compiled",
    device: options.Device = "cpu",
    threads: options.Threads = None,
    strict: options.Strict = False,
    plugins: options.Plugins = None,
    as_json: options.Json = False,
    profiles: Annotated[bool, typer.Option("--profile", help="Also time each step.")] = False,
    trace: Annotated[Path | None, typer.Option(metavar="FILE.json", help="Profile, and write a Chrome trace.")] = None,
    arithmetic: options.Arithmetic = None,
    signature: options.Signature = None,
) -> None:
    """Time a model. Inputs that are not given are made up: random floats, integer ones, and false."""
    profiles = profiles or trace is not None
    if profiles and (engine, device) != ("compiled", "cpu"):
        raise InvalidInput(f"a profile is of the compiled engine on the cpu, not of {engine!r} on {device!r}")
    file, started = ModelFile(model, arithmetic, signature), time.perf_counter()
    session = InferenceSession(
        file, engine=engine, threads=threads, strict=strict, plugins=plugins or (), device=device
    )
    load_seconds, declared = time.perf_counter() - started, session._inputs
    feed = read_inputs(inputs or (), graph_of(session), casts)
    extents = _named_extents(dims or (), feed, declared)
    feed |= {x.name: _made_up(x.name, declared[x.name], extents) for x in session.get_inputs() if x.name not in feed}
    seconds = []
    for _ in range(runs + 1):
        started = time.perf_counter()
        session.run(None, feed)
        seconds.append(time.perf_counter() - started)
    first, *rest = seconds
    times = {
        "load": load_seconds,
        "first": first,
        "median": statistics.median(rest),
        "least": min(rest),
        "most": max(rest),
    }
    details = {}
    if profiles:
        graph, arrays, threads = read_model(file), session._arrays(feed), threads or available_threads()
        del session  # its packed weights, before the profile packs its own
        costs, run = profile(graph, arrays, threads, strict, runs)
        if trace is not None:
            write_trace(trace, run)
        details = {"profile": report(costs, run, threads)}
    if as_json:
        print_json({"runs": runs} | {f"{name}_ms": 1000 * value for name, value in times.items()} | details)
    else:
        print_table([f"{name} (ms)" for name in times], [[f"{1000 * value:.3f}" for value in times.values()]])
        if details:
            print_report(details["profile"])


def _named_extents(
    given: Sequence[str], feed: Mapping[str, Array | list[Array]], declared: Mapping[str, PartialType]
) -> dict[str, int]:
    names = {dim for type_ in declared.values() for dim in type_.plain_shape or () if isinstance(dim, str)}
    extents = {
        dim: extent
        for name in feed.keys() & declared.keys()
        if not isinstance(feed[name], list)
        for dim, extent in zip(declared[name].plain_shape or (), np.shape(feed[name]), strict=False)
        if isinstance(dim, str)
    }
    for assignment in given:
        name, _, number = assignment.rpartition("=")
        if name not in names or not number.isdecimal():
            raise InvalidInput(f"--dim takes NAME=N for a name among {sorted(names)}, not {assignment!r}")
        extents[name] = int(number)
    return extents


def _made_up(name: str, declared: PartialType, extents: Mapping[str, int]) -> Array | None:
    if "optional" in declared.containers:
        return None
    dtype, shape = declared.dtype, declared.plain_shape
    if declared.containers or dtype is None or dtype is dtypes.string or shape is None or None in shape:
        raise InvalidInput(f"input {name!r} is {declared}, which cannot be made up; give it with -i")
    if missing := dict.fromkeys(dim for dim in shape if isinstance(dim, str) and dim not in extents):
        raise InvalidInput(f"input {name!r} is {declared}; give it with -i, or add --dim {'=N --dim '.join(missing)}=N")
    sizes = [dim if isinstance(dim, int) else extents[str(dim)] for dim in shape]
    require_memory(8 * math.prod(sizes))
    numbers = (
        np.random.default_rng(0).standard_normal(sizes) if dtype.is_float else np.full(sizes, float(dtype.is_integer))
    )
    return cast(numbers, dtypes.float64, dtype)
