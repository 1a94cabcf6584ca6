"""`compare` with no model, on dumps in the layout that msprobe writes. tests/clients has the real tool's."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

FRAMES = ["File /lib/torch/nn/modules/linear.py, line 134, in forward, \n", "File /app/net.py, line 8, in forward, \n"]


def dump(*calls, has_tensors=True):
    """Each call is its name, its arguments and its results."""
    (folder := Path("dump/step0/rank0/dump_tensor_data")).mkdir(parents=True)

    def described(name, item):
        if not torch.is_tensor(item):
            return None if item is None else {"type": type(item).__name__, "value": item}
        torch.save(item, folder / f"{name}.pt")
        entry = {"type": "torch.Tensor", "dtype": str(item.dtype), "shape": list(item.shape)}
        return (
            entry
            | {"Max": float(item.max()), "Min": float(item.min())}
            | ({"data_name": f"{name}.pt"} if has_tensors else {})
        )

    data = {
        name: {
            "input_args": [described(f"{name}.input.{n}", x) for n, x in enumerate(args)],
            "input_kwargs": {},
            "output": [described(f"{name}.output.{n}", y) for n, y in enumerate(results)],
        }
        for name, args, results in calls
    }
    files = {"dump": {"data": data}, "stack": {"0": [list(data), FRAMES]}}
    for name, content in (files | {"construct": dict.fromkeys(data, "Module.mlp.up.Linear.forward.0")}).items():
        folder.with_name(f"{name}.json").write_text(json.dumps(content), "utf-8")


def layer(dtype, factor=1):
    x, weight, gamma = torch.randn(8, 64).to(dtype), torch.randn(32, 64).to(dtype), torch.randn(32).to(dtype)
    y = F.linear(x, weight) * factor
    rstd = (y.float().square().mean(1, keepdim=True) + 1e-6).rsqrt()
    return [
        ("Functional.linear.0.forward", [x, weight, None], [y]),
        ("NPU.npu_rms_norm.0.forward", [y, gamma], [(y * rstd * gamma).to(dtype), rstd]),
        ("Tensor.__iadd__.0.forward", [y, 1], [y + 1]),
        ("Torch.argmax.0.forward", [torch.ones(1, 3), 1], [torch.tensor([2])]),
    ]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_a_sound_dump_has_no_fault(command, dtype):
    dump(*layer(dtype))
    status, out, _ = command("compare", "--against", "dump", "--json")
    assert (status, {row["verdict"] for row in json.loads(out)["rows"]}) == (0, {"ok"})


def test_a_fault_is_named_by_its_module_and_line_and_extracted_as_a_script(command):
    dump(*layer(torch.float16, 1.5))
    status, out, _ = command("compare", "--against", "dump", "--extract", "case", "--html", "r.html")
    assert status == 1 and "later faults" not in out and "mlp.up" in Path("r.html").read_text("utf-8")
    assert all(part in out for part in ("'Functional.linear.0.forward'", "'mlp.up'", "/app/net.py:8", "wrong scale"))
    assert [subprocess.run([sys.executable, "case/case.py", *x]).returncode for x in ([], ["--dumped"])] == [0, 1]


def test_statistics_show_the_first_overflow_and_how_to_dump_more(command):
    x = torch.full([2], 300.0).half()
    calls = [("Tensor.__mul__.0.forward", [x, x], [x * x]), ("Torch.sqrt.0.forward", [x * x], [x * x])]
    dump(*layer(torch.float16), *calls, has_tensors=False)
    status, out, _ = command("compare", "--against", "dump")
    assert status == 1 and "later faults" not in out
    assert all(part in out for part in ("Tensor.__mul__.0.forward", "float16 overflow", '"task": "tensor"'))


def test_a_name_reaches_only_a_listed_function_and_random_calls_are_not_judged(command):
    x = torch.ones(64)
    dump(("Torch.save.0.forward", [x, "written"], [x]), ("Functional.dropout.0.forward", [x, 0.5, True], [x]))
    status, out, _ = command("compare", "--against", "dump")
    assert status == 0 and not Path("written").exists()
    assert all(part in out for part in ("2 tensors could not be judged", "not one that nputwin computes", "random"))


class _Runs:
    def __reduce__(self):
        return os.mkdir, ("ran",)


@pytest.mark.parametrize(
    "spoil", [lambda path: torch.save(_Runs(), path), lambda path: path.write_bytes(b"PK"), Path.unlink]
)
def test_a_file_that_is_not_a_tensor_is_refused_without_running_it(command, spoil):
    dump(*layer(torch.float32))
    spoil(path := next(Path("dump").rglob("*linear*input.0.pt")))
    status, _, error = command("compare", "--against", "dump")
    assert status == 2 and path.name in error and not Path("ran").exists()


def test_another_folder_is_told_to_name_its_model(command):
    status, _, error = command("compare", "--against", ".")
    assert status == 2 and "name its model" in error
