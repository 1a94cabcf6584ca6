"""Run ExecuTorch's own tests of its Arm TOSA operators, and save their outcomes and their calls.

python executorch_tests.py FOLDER [--count N] [--match REGEX] [--files GLOB] [--only FILE]

Tests run in a seeded order, so any first few are a random sample. FOLDER/outcomes.jsonl gains a line before each test
and one after it. A second run goes on where the first ended, and so leaves a test that killed the process as "crashed".
"""

import argparse
import gc
import hashlib
import json
import os
import random
import re
import sys
import sysconfig
from pathlib import Path

import executorch.backends.arm.test
import executorch_calls
import pytest

SUITE = Path(executorch.backends.arm.test.__path__[0])


class Recorder:
    def __init__(self, options):
        self.options, self.log = options, options.folder / "outcomes.jsonl"
        self.log.touch()

    def note(self, test, outcome, reason=""):
        line = {"test": test, "calls": self.calls(test).name, "outcome": outcome, "reason": reason}
        with self.log.open("a", encoding="utf-8") as log:
            print(json.dumps(line), file=log)

    def calls(self, test):
        return self.options.folder / hashlib.sha256(test.encode()).hexdigest()[:12]

    def pytest_collection_modifyitems(self, items):
        chosen = sorted((x for x in items if "tosa" in x.originalname.lower()), key=lambda x: x.nodeid)
        random.Random(0).shuffle(chosen)
        chosen = [x for x in chosen if re.search(self.options.match, x.nodeid)][: self.options.count]
        if self.options.only:
            named = set(self.options.only.read_text("utf-8").splitlines())
            chosen = [x for x in chosen if x.nodeid in named]
        started = {json.loads(line)["test"] for line in self.log.read_text("utf-8").splitlines()}
        items[:] = [x for x in chosen if x.nodeid not in started]
        gc.freeze()  # Full collections would otherwise walk all of PyTorch, several times in each test.

    def pytest_runtest_logstart(self, nodeid):
        self.note(nodeid, "crashed")
        executorch_calls.record(self.calls(nodeid))

    def pytest_runtest_logreport(self, report):
        if report.when == "call" or not report.passed:
            self.note(report.nodeid, report.outcome, report.longreprtext[-400:])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--count", type=int)
    parser.add_argument("--match", default="", help="of a test's id")
    parser.add_argument("--files", default="ops/**/test_*.py", help="within ExecuTorch's folder of tests")
    parser.add_argument("--only", type=Path, help="a file with a test's id on each line")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    # The second folder has Arm's infer_shapes. Arm's model would start gdb at each failed check, if it could find it.
    os.environ["PATH"] = os.pathsep.join(
        [sysconfig.get_path("scripts"), str(Path(sysconfig.get_path("platlib"), "bin"))]
    )
    flags = ["-q", "--tb=line", "--disable-warnings", "-p", "no:cacheprovider", f"--config-file={os.devnull}"]
    files = sorted(map(str, SUITE.glob(options.files)))
    status = pytest.main([*flags, f"--rootdir={SUITE}", *files], [Recorder(options)])
    return 0 if status in (pytest.ExitCode.TESTS_FAILED, pytest.ExitCode.NO_TESTS_COLLECTED) else status


if __name__ == "__main__":
    sys.exit(main())
