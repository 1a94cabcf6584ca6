"""A failing call as a script that needs only PyTorch, and torch_npu to run on a device."""

import io
from pathlib import Path

import numpy as np
import torch

from nputwin.files import write_files
from nputwin.msprobe.judge import Failure

_OWNERS = {"Functional": "torch.nn.functional", "Tensor": "torch.Tensor", "Torch": "torch", "NPU": "torch_npu"}
_SCRIPT = '''\
"""One call that gave a wrong result. The exit status is 1 if it does so again. `--dumped` judges the dumped result."""

import importlib.util
import sys
from pathlib import Path

import torch

DEVICE = "npu" if importlib.util.find_spec("torch_npu") else "cpu"
if DEVICE == "npu":
    import torch_npu
case = torch.load(Path(__file__).with_name("case.pt"), weights_only=True)


def moved(item):
    return list(map(moved, item)) if isinstance(item, list) else item.to(DEVICE) if torch.is_tensor(item) else item


def tensors_in(item):
    if isinstance(item, (list, tuple)):
        return [y for x in item for y in tensors_in(x)]
    return [item] if torch.is_tensor(item) else []


if "--dumped" in sys.argv:
    found = case["dumped"]
else:
    with torch.autocast(DEVICE, case["autocast"], enabled=case["autocast"] is not None):
        results = {function}(*moved(case["args"]), **{{name: moved(x) for name, x in case["kwargs"].items()}})
    found = tensors_in(results)[{output}].cpu().double()
expected = case["expected"]
wrong = ~((found == expected) | ((found - expected).abs() <= case["tolerance"]) | expected.isnan())
print(f"{{case['name']}} on {{DEVICE}}: {{int(wrong.sum()):,}} of {{wrong.numel():,}} elements are beyond rounding")
sys.exit(int(wrong.any()))
'''


def save_case(folder: Path, failure: Failure) -> None:
    """Only the function's name, which is a listed one, goes into the script. The rest is data."""
    call, judgement = failure.call, failure.judgement
    (args, kwargs), stored = call.arguments(), call.tensor(call.described("output")[failure.output]).dtype
    is_autocast = stored.itemsize == 2 and stored.is_floating_point and torch.is_tensor(args[0] if args else None)
    case: dict[str, object] = {"name": call.name, "args": args, "kwargs": kwargs}
    case["autocast"] = stored if is_autocast and args[0].dtype is torch.float32 else None
    arrays = {"dumped": judgement.observed, "expected": judgement.expected, "tolerance": judgement.tolerance()}
    torch.save(case | {name: torch.from_numpy(np.array(x)) for name, x in arrays.items()}, data := io.BytesIO())
    script = _SCRIPT.format(function=f"{_OWNERS[call.namespace]}.{call.function}", output=failure.output)
    write_files(
        {folder / "case.pt": data.getvalue(), folder / "case.py": script.encode()}, "the case", makes_folders=True
    )
