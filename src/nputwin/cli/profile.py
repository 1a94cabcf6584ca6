"""What `nputwin bench --profile` reports: its data, its tables and its trace."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from nputwin.cli.output import print_table
from nputwin.files import json_bytes, write_files
from nputwin.jit import peaks
from nputwin.runtime.profiling.timing import Cost, Run, Step


def report(costs: Sequence[Cost], run: Run, threads: int) -> dict[str, Any]:
    """This measures the machine's peaks, which takes about a second."""
    gflops, gbs = peaks.flops_per_second(threads) / 1e9, peaks.read_bytes_per_second(threads) / 1e9
    steps = []
    for step, calls, seconds in costs:
        rates = [calls * amount / seconds / 1e9 if seconds else 0.0 for amount in (step.flops, step.bytes)]
        share, bound = max((rates[0] / gflops, "arithmetic"), (rates[1] / gbs, "memory"))
        timing = {"calls": calls, "ms": 1000 * seconds, "gflop_per_s": rates[0], "gb_per_s": rates[1]}
        steps.append(_described(step) | timing | {"bound": bound if share else None, "share_of_peak": share})
    outside = run.stop - run.start - sum(stop - start for _, start, stop in run.events)
    machine = {"threads": threads, "peak_gflop_per_s": gflops, "peak_gb_per_s": gbs}
    return machine | {"steps": steps, "outside_steps_ms": 1000 * outside}


def _described(step: Step) -> dict[str, Any]:
    summary = step.summary
    names = {"kernel": summary.kernel, "nodes": summary.sources, "result": summary.result}
    names |= {"waste": summary.waste} if summary.waste else {}
    return names | {"compiled": not summary.why_not_compiled, "flops": step.flops, "bytes": step.bytes}


def print_report(data: Mapping[str, Any]) -> None:
    by_kernel: Counter[str] = Counter()
    for step in data["steps"]:
        by_kernel[_kernel(step)] += step["ms"]
    totals = [*by_kernel.most_common(), ("outside steps", data["outside_steps_ms"])]
    whole = sum(ms for _, ms in totals)

    def spent(ms: float) -> list[str]:
        return [f"{ms:8.3f}", f"{ms / whole:6.1%}"]

    def row(step: Mapping[str, Any]) -> list[object]:
        rates = [f"{step[rate]:7.1f}" if step[rate] else "" for rate in ("gflop_per_s", "gb_per_s")]
        share = f"{step['share_of_peak']:4.0%} {step['bound']}" if step["bound"] else ""
        waste = f"  [{step['waste']}]" if "waste" in step else ""
        kernel = _kernel(step) + f" ({step['calls']} calls)" * (step["calls"] > 1)
        return [*spent(step["ms"]), *rates, share, kernel, step["result"], ", ".join(step["nodes"]) + waste]

    times = ["ms".rjust(8), "time".rjust(6)]
    print()
    print_table([*times, "GFLOP/s", "GB/s".rjust(7), "of peak", "kernel", "result", "nodes"], map(row, data["steps"]))
    print()
    print_table([*times, "kernel"], ([*spent(ms), kernel] for kernel, ms in totals))
    threads = f"{data['threads']} thread{'s' * (data['threads'] > 1)}"
    print(f"\npeaks on {threads}: {data['peak_gflop_per_s']:.1f} GFLOP/s, {data['peak_gb_per_s']:.1f} GB/s")


def _kernel(step: Mapping[str, Any]) -> str:
    return step["kernel"] if step["compiled"] else f"{step['kernel']} in NumPy"


def write_trace(path: Path, run: Run) -> None:
    """In the Trace Event format, whole or not at all."""

    def event(name: str, category: str, start: float, stop: float, details: Mapping[str, Any]) -> dict[str, Any]:
        microseconds = {"ts": 1e6 * (start - run.start), "dur": 1e6 * (stop - start)}
        return {"name": name, "cat": category, "ph": "X", **microseconds, "pid": 1, "tid": 1, "args": details}

    events = [event("run", "run", run.start, run.stop, {})]
    for step, start, stop in run.events:
        kernel = step.summary.kernel
        events.append(event(", ".join(step.summary.sources) or kernel, kernel, start, stop, _described(step)))
    write_files({path: json_bytes({"traceEvents": events})}, "the trace")
