"""A short run of the fuzzers, and proof that they notice each kind of failure. `make fuzz` is the long run."""

import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the workers are forked")

_FAULTY = """
import ctypes, random, sys
import numpy as np
import nputwin
from tests.fuzz import harness

def refuse():
    raise nputwin.InvalidModel("refused")

def spin():
    while True:
        pass

ACTIONS = [int, refuse, lambda: [][0], lambda: ctypes.string_at(8), spin, lambda: np.empty(3 << 30, "u1"), int]
FIRST_DRAWS = [random.Random(seed).random() for seed in range(len(ACTIONS))]

def seeds():
    return dict(zip(FIRST_DRAWS, ACTIONS))

def case(random, examples, folder):
    examples[random.random()]()

harness.CPU_SECONDS = 0.5
for seed, outcome, failure in harness.campaign(sys.modules[__name__], range(len(ACTIONS))):
    print(seed, outcome, repr(failure and failure.text))
"""


def python(*arguments):
    done = subprocess.run([sys.executable, *arguments], cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert not done.returncode, done.stdout + done.stderr
    return done.stdout.splitlines()


def test_mutated_files_are_run_or_refused():
    from tests.fuzz.harness import targets

    names = [name for name in targets() if name != "recorded"]  # whose examples take a run of other tests
    lines = python("-m", "tests.fuzz", "--count=700", "--jobs=1", *names)
    assert [line.split(":")[0] for line in lines] == names
    assert all(" ran" in line and " refused" in line for line in lines)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux caps the memory")
def test_each_kind_of_failure_is_reported_with_its_seed_and_the_run_goes_on():
    expected = [
        ("ran",),
        ("refused",),
        ("IndexError",),
        ("a crash", "string_at"),
        ("a hang", "spin"),
        ("MemoryError",),
        ("ran",),
    ]
    for seed, (line, fragments) in enumerate(zip(python("-c", _FAULTY), expected, strict=True)):
        assert line.startswith(f"{seed} ") and all(fragment in line for fragment in fragments), line


_PLANTED = """
import sys
from nputwin.dialects.onnx.schema import dialect
from tests.fuzz import harness, target_onnx

for name in ("Add", "Mul", "Relu", "MatMul"):
    for operator in dialect.operators[name]:
        operator.inputs, operator.attributes  # the signature stays that of the real lowering
        operator.function = lambda *inputs, **attributes: {}["planted"]
print(*(failure.text for _, _, failure in harness.campaign(target_onnx, range(300)) if failure))
"""


def test_a_key_error_planted_in_a_lowering_fails_the_fuzzer():
    assert "KeyError: 'planted'" in "\n".join(python("-c", _PLANTED))
