"""Check that another Python gets the same bits from every family of kernels as this one.

    python -m scripts.same_bits qemu-aarch64 -L ARM_ROOT ARM_ROOT/usr/bin/python3

The arguments are the other interpreter's command. It needs nputwin's dependencies, runs this checkout's source, and
is handed the same models and inputs, so that only the kernels can differ.
"""

import os
import pickle
import subprocess
import sys
from pathlib import Path
from typing import Any

import nputwin
from nputwin.jit.target import host_target

ROOT = Path(__file__).resolve().parent.parent
_REPLAY = "from scripts.same_bits import replay; replay()"


def results_of(model: bytes, feed: dict[str, Any]) -> dict[str, Any]:
    session = nputwin.InferenceSession(model, threads=2)
    return dict(zip((output.name for output in session.get_outputs()), session.run(None, feed), strict=True))


def replay() -> None:
    """The other interpreter's part: answer each case on standard input."""
    pickle.dump(host_target(), sys.stdout.buffer)
    sys.stdout.buffer.flush()
    while sys.stdin.buffer.peek():
        pickle.dump(results_of(*pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
        sys.stdout.buffer.flush()


def compare(command: list[str]) -> int:
    """Print a line for each case, and return the number of outputs that differ."""
    from scripts.kernel_cases import cases
    from tests.support import assert_same_bits

    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT / "src"), str(ROOT)])}
    outputs = differing = 0
    with subprocess.Popen(
        [*command, "-c", _REPLAY], stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment
    ) as other:
        for side, target in (("here", host_target()), ("there", pickle.load(other.stdout))):
            print(f"{side}: {target.triple}, {target.cpu}, {8 * target.vector_bytes}-bit vectors")
        for name, model, feed in cases():
            case = model.SerializeToString(), feed
            pickle.dump(case, other.stdin)
            other.stdin.flush()
            ours, theirs = results_of(*case), pickle.load(other.stdout)
            print(f"{name}: {sum(x.size for x in ours.values()):,} values", flush=True)
            outputs += len(ours)
            for output, expected in ours.items():
                try:
                    assert_same_bits(theirs[output], expected)
                except AssertionError as difference:
                    differing += 1
                    print(f"  DIFFERENT {output}: {difference}")
    print(f"{differing} of {outputs} outputs differ")
    return differing


if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1].startswith("-"):
        sys.exit(__doc__)
    try:
        sys.exit(bool(compare(sys.argv[1:])))
    except (EOFError, OSError) as error:
        sys.exit(f"the other interpreter gave no answer: {error}")
