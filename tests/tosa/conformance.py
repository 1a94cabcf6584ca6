"""Run tests from Arm's generator through `nputwin-tosa`, with Arm's model and verifier as the judges.

python -m tests.tosa.conformance [--engine ENGINE] [FOLDER ...]
"""

import argparse
import contextlib
import io
import json
import re
import sys
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

from nputwin.cli import arm_flags
from tests.tosa import arm

TESTS = arm.ROOT / "build/tosa-tests"
_CHANGED = ".*(block_scaled|adaptive|_shape)|argmin|dim$|matmul|row_gather|(cast|concat|add|clz)$"
SETS = {
    "small": ("", "1,12"),
    "long-sums": ("(matmul|reduce_sum|r?fft2d|avg_pool2d)$", "16,48"),
    "fourier": ("r?fft2d$", "32,64"),
    "draft": (f"({_CHANGED})", "1,12", True),
    "draft-others": (f"(?!{_CHANGED}|(reshape|slice)$)", "1,12", True),
    "draft-sums": ("(matmul_t|conv2d)_block_scaled", "32,40", True, "positive"),
    "draft-views": ("(reshape|slice)$", "1,12", True, "positive"),
}
"""The generator drops float tests of fewer than 1,000 sums, so some operators need sets with larger extents. It fails
on its own negative tests of a block-scaled RESHAPE or SLICE."""
OF_DRAFT = re.compile(r"(gather|scatter)_[\dx]+_b_")
"""The generator writes these with a type of TOSA 1.1 even when it is asked for 1.0."""


def generated(name):
    folder = TESTS / name
    if not folder.exists():
        TESTS.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=TESTS) as staging:
            arm.generate(Path(staging, name), *SETS[name])
            with contextlib.suppress(OSError):  # another process was first
                Path(staging, name).rename(folder)
    return folder


def ours(*arguments):
    """The exit status and stderr of nputwin-tosa, run in this process."""
    with contextlib.redirect_stderr(io.StringIO()) as log:
        return arm_flags.main(list(map(str, arguments))), log.getvalue()


def judge(descriptor, engine="compiled"):
    """What kind of test it is, and what was wrong, if anything."""
    test = json.loads(descriptor.read_text("utf-8"))
    with tempfile.TemporaryDirectory() as scratch:
        mine, theirs, precise = folders = [Path(scratch, name) for name in ("mine", "theirs", "precise")]
        for folder in folders:
            folder.mkdir()
        expected = arm.model("--test_desc", descriptor, "--output_dir", theirs).returncode
        status, log = ours("--test_desc", descriptor, "--output_dir", mine, "--engine", engine)
        if OF_DRAFT.match(descriptor.parent.name) and "TOSA 1.0 does not define" in log:
            return "refused as TOSA 1.1", ""
        if status != expected:
            return "verdict", f"status {status}, but Arm's model gives {expected}: {log}"
        if status:
            return "negative", ""
        kind = "identical"
        for name, file in zip(test["ofm_name"], test["ofm_file"], strict=True):
            rules = test["meta"]["compliance"]["tensors"]
            if any(rule.get("scale_tensor_name") == name for rule in rules.values()):
                continue  # it was judged with its data
            actual, wanted = np.load(mine / file), np.load(theirs / file)
            rule = rules[name]
            if (actual.dtype, actual.shape) != (wanted.dtype, wanted.shape):
                return "type", f"{name} is {actual.dtype}{actual.shape}, not {wanted.dtype}{wanted.shape}"
            if rule["mode"] == "EXACT" and not rule["data_type"].startswith(("FP", "BF", "MX")):
                if not np.array_equal(actual, wanted):
                    return kind, f"{name} differs in {np.sum(actual != wanted)} of {actual.size} elements"
                continue
            if kind != "verified":
                kind = "verified"
                arm.model("--test_desc", descriptor, "--output_dir", precise, "--precise_mode=1", check=True)
            files = dict(zip(test["ofm_name"], test["ofm_file"], strict=True))
            scales = [files.get(x, file.replace(".npy", "_scale.npy")) for x in [rule.get("scale_tensor_name")] if x]
            if problem := verify(descriptor, name, mine / file, precise / file, *scales):
                return kind, problem
        return kind, ""


def verify(descriptor, name, result, precise, *scales):
    bounds = precise.with_name(f"bounds_{precise.name}")
    results, truths = (",".join(map(str, [path, *map(path.with_name, scales)])) for path in (result, precise))
    done = arm.call(
        arm.native("tosa_verify"),
        *("--test_desc", descriptor, "--ofm_name", name, "--imp_result_file", results, "--ref_result_file", truths),
        *("--bnd_result_file", bounds) * bounds.exists(),
    )
    return f"Arm's verifier refuses {name}: {(done.stdout + done.stderr)[-400:]}" if done.returncode else ""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*", type=Path, metavar="FOLDER", help="default: generate the full set")
    parser.add_argument("--engine", default="compiled")
    parser.add_argument("--jobs", type=int)
    options = parser.parse_args()
    tests = sorted(path for folder in options.folders or map(generated, SETS) for path in folder.rglob("desc.json"))
    counts = Counter()
    with ProcessPoolExecutor(options.jobs) as pool:
        outcomes = pool.map(partial(judge, engine=options.engine), tests)
        for path, (kind, problem) in zip(tests, outcomes, strict=True):
            counts["FAILED" if problem else kind] += 1
            if problem:
                print(f"{path.parent.name}: {problem.strip()}", flush=True)
    print(f"{len(tests)} tests:", ", ".join(f"{count} {kind}" for kind, count in counts.most_common()))
    sys.exit(not tests or "FAILED" in counts)


if __name__ == "__main__":
    main()
