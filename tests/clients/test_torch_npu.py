"""transformers and diffusers on the stand-in for torch_npu, and the dumps of the real msprobe."""

import json

import numpy as np
import pytest

from nputwin.msprobe.dump import read_calls
from nputwin.msprobe.judge import judge_calls
from tests.clients.environments import PROGRAMS

REQUIREMENTS = ["mindstudio-probe==26.2.0", "torch==2.13.0", "transformers", "diffusers", "accelerate", "pytest"]
TRIALS = 17
"""For each of two models and three types."""


@pytest.mark.parametrize(
    ("job", "error"), [("smollm2", 0.01), ("flan_t5", 0.03), ("diffusion", 0.02), ("fine_tuning", 1e-4)]
)
def test_a_script_gives_the_cpus_results_within_rounding(client, job, error):
    ours, theirs = (
        json.loads(client.run(PROGRAMS / "npu_scripts.py", job, device, stand_in=name).stdout.splitlines()[-1])
        for device, name in (("npu", "torch_npu"), ("cpu", None))
    )
    assert ours["text"] == theirs["text"] and all(ours["text"])
    assert np.linalg.norm(np.subtract(ours["numbers"], theirs["numbers"])) < error * np.linalg.norm(theirs["numbers"])


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("model", ["decoder", "cnn"])
def test_a_clean_dump_raises_no_alarm_and_a_planted_fault_is_named_first(client, model, dtype, tmp_path):
    client.run(PROGRAMS / "msprobe_dumps.py", tmp_path, model, dtype, 1 + TRIALS)
    results = [judge_calls(read_calls(tmp_path / f"step{n}"), "")[0] for n in range(1 + TRIALS)]
    planted = json.loads((tmp_path / "planted.json").read_bytes())
    assert not results[0].faults and sum(row.verdict == "ok" for row in results[0].rows) > 0.8 * len(results[0].rows)
    assert all(planted[1:])
    missed = [name for name, result in zip(planted, results, strict=True) if result.as_json()["first_fault"] != name]
    print(f"{len(missed)} missed of {TRIALS}: {missed}")
    assert len(missed) <= 1
