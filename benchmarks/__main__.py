"""Run the benchmarks on one thread and on all, and write a table and a chart to build/bench."""

import argparse
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.cases import CASES, measure
from benchmarks.timing import US, Result


def table_row(threads: int, result: Result) -> str:
    ratios, peer = result.ratios, result.best_peer
    ratio = ratios[len(ratios) // 2]
    verdict = "" if result.limit is None else f"≤ {result.limit:.3g}, {'met' if ratio <= result.limit else 'MISSED'}"
    times = f"{1000 * result.median(US):.1f} | {peer}: {1000 * result.median(peer):.1f}"
    return f"| {result.case} | {threads} | {times} | {ratio:.2f} ({ratios[0]:.2f}–{ratios[-1]:.2f}) | {verdict} |"


def draw(results: list[tuple[int, Result]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 1 + 0.3 * len(results)), layout="constrained")
    axes = figure.subplots()
    for row, (_, result) in enumerate(results):
        ratios = result.ratios
        axes.plot([ratios[0], ratios[-1]], [row, row], color="tab:blue", linewidth=1)
        axes.plot(ratios[len(ratios) // 2], row, "o", color="tab:blue")
    axes.set_yticks(range(len(results)), [f"{r.case} ({n} thread{'s' * (n > 1)})" for n, r in results])
    axes.axvline(1, color="grey")
    axes.set(xscale="log", xlabel="our time / the best peer's (less is better)", ylim=(len(results), -1))
    figure.savefig(path, dpi=120)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(CASES)}; default: all")
    names = parser.parse_args().cases or list(CASES)
    if unknown := set(names) - CASES.keys():
        parser.error(f"there is no case {unknown.pop()!r}")
    results = []
    for threads in sorted({1, len(os.sched_getaffinity(0))}):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            results += [(threads, x) for x in process.submit(measure, names, threads).result()]
    order = [result.case for _, result in results]
    results.sort(key=lambda entry: order.index(entry[1].case))
    heading = "| Case | Threads | nputwin (ms) | Best peer (ms) | Ratio (range) | Target |\n|---|---|---|---|---|---|"
    table = "\n".join([heading, *(table_row(*entry) for entry in results)])
    folder = Path("build/bench")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "results.md").write_text(table + "\n", "utf-8")
    draw(results, folder / "results.png")
    print(table)


if __name__ == "__main__":
    main()
