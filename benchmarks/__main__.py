"""Run the benchmarks on one thread and on all, and write a table and a chart to build/bench."""

import argparse
import compileall
import multiprocessing
import os
import sys
import traceback
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.cases import CASES, WITH_PARTS, measure
from benchmarks.table import HEADING, draw, table_row


def main() -> None:
    processors, parser = len(os.sched_getaffinity(0)), argparse.ArgumentParser(description=__doc__)
    choices = f"any of {', '.join(CASES)}; default: all. For {', '.join(WITH_PARTS)}, also CASE:PART,PART"
    parser.add_argument("cases", nargs="*", metavar="CASE", help=choices)
    parser.add_argument("--threads", type=int, choices=range(1, processors + 1), metavar="N", help="only on so many")
    parser.add_argument("--check", action="store_true", help="check outputs, time everything once, and write nothing")
    arguments = parser.parse_args()
    for name, _, parts in (case.partition(":") for case in arguments.cases):
        if name not in (WITH_PARTS if parts else CASES):
            parser.error(f"there is no case {name!r}" + " with parts" * bool(parts))

    compileall.compile_dir(Path(__file__).parents[1] / "src", quiet=1)  # as pip would, where Python writes no bytecode
    print(HEADING, flush=True)
    results, failed = [], []
    for case in arguments.cases or CASES:
        for threads in [arguments.threads] if arguments.threads else sorted({1, processors}):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                try:
                    results += [(threads, x) for x in process.submit(measure, case, threads, arguments.check).result()]
                except Exception:  # the other cases' figures are still worth having
                    traceback.print_exc()
                    failed.append(case)
    if results and not arguments.check:
        order = [result.case for _, result in results]
        results.sort(key=lambda entry: order.index(entry[1].case))
        (folder := Path("build/bench")).mkdir(parents=True, exist_ok=True)
        (folder / "results.md").write_text("\n".join([HEADING, *(table_row(*x) for x in results), ""]), "utf-8")
        draw(results, folder / "results.png")
    if failed:
        sys.exit(f"failed: {', '.join(dict.fromkeys(failed))}")


if __name__ == "__main__":
    main()
