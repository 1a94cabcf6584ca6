"""Mutate valid files, and report each that gives a crash, a hang or an exception that is not nputwin's own.

python -m tests.fuzz [--count N] [--first SEED] [--jobs N] [TARGET ...]
python -m tests.fuzz --replay SEED TARGET
"""

import argparse
import os
import sys
import tempfile
from collections import Counter
from pathlib import Path

from tests.fuzz import harness


def main():
    targets = harness.targets()
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="TARGET", help=f"default: {', '.join(targets)}")
    parser.add_argument("--count", type=int, default=100_000, help="cases, divided by the targets' shares")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--replay", type=int, metavar="SEED", help="run one case in this process and keep its files")
    options = parser.parse_args()
    chosen = {name: targets[name]() for name in options.names or targets}
    if options.replay is not None:
        print("files are in", folder := Path(tempfile.mkdtemp(prefix="nputwin-fuzz-")))
        for target in chosen.values():
            print(harness.run_case(target, options.replay, folder))
        return
    total, failures = sum(target.SHARE for target in chosen.values()), 0
    for name, target in chosen.items():
        seeds = range(options.first, options.first - (-options.count * target.SHARE // total))
        counts, seen = Counter(), set()
        for seed, outcome, detail in harness.campaign(target, seeds, options.jobs):
            counts[outcome] += 1
            if counts.total() % 2000 == 0:
                print(f"{name}: {counts.total():,} of {len(seeds):,}, {counts[harness.FAILED]} failed", file=sys.stderr)
            if outcome == harness.FAILED and detail.place not in seen:
                seen.add(detail.place)
                print(f"--replay {seed} {name}: {detail.text}\n", flush=True)
        failures += counts[harness.FAILED]
        print(
            f"{name}: {counts.total():,} cases:", ", ".join(f"{n:,} {x}" for x, n in counts.most_common()), flush=True
        )
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
