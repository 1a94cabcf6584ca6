"""Dump a decoder or a CNN with the real msprobe, with a fault planted in one call of each run but the first.

python msprobe_dumps.py FOLDER MODEL DTYPE RUNS    # writes FOLDER/stepN, and the planted calls as planted.json
"""

import json
import random
import sys
from pathlib import Path

import torch
import transformers
from msprobe.pytorch import PrecisionDebugger
from torch.overrides import TorchFunctionMode

TARGETS = {"linear", "conv2d", "batch_norm", "silu", "mul", "add", "matmul", "softmax", "mean", "rsqrt", "relu"}


def spoil(y, choices):
    """Faults that kernels have: a wrong scale, offset or channel, a tail that was never written, or a NaN."""
    size, kind = y.float().square().mean().sqrt().item(), choices.randrange(5)
    if kind == 0:
        y.mul_(choices.choice([0.5, 1.25, -1]))
    elif kind == 1:
        y.add_(size / 4)
    elif kind == 2:
        y.select(1, choices.randrange(y.shape[1])).add_(size)
    elif kind == 3:
        y[..., -max(y.shape[-1] // 4, 1) :] = size
    else:
        y[tuple(map(choices.randrange, y.shape))] = torch.nan


class Device(TorchFunctionMode):
    """It lies beneath msprobe's wrappers, as a device's kernels do."""

    def __init__(self, target, choices):
        super().__init__()
        self.target, self.choices, self.count, self.spoilt = target, choices, 0, None

    def __torch_function__(self, function, types, args=(), kwargs=None):
        y = function(*args, **kwargs or {})
        is_candidate = (
            function.__name__.strip("_").removeprefix("i") in TARGETS and y.is_floating_point() and y.dim() > 1
        )
        frame = sys._getframe(1)
        while is_candidate and frame and "api_name" not in vars(frame.f_locals.get("self", Device)):
            frame = frame.f_back
        if is_candidate and frame and frame.f_code.co_name == "forward":
            if self.count == self.target:
                spoil(y, self.choices)
                self.spoilt = y.clone()
            self.count += 1
        return y


def build(name, dtype):
    torch.manual_seed(0)
    if name == "cnn":
        config = transformers.ResNetConfig(embedding_size=16, hidden_sizes=[16, 32], depths=[1, 1], layer_type="basic")
        return transformers.ResNetForImageClassification(config).to(dtype).eval(), torch.randn(2, 3, 32, 32).to(dtype)
    model = transformers.AutoModelForCausalLM.from_pretrained(
        "HuggingFaceTB/SmolLM2-135M-Instruct", dtype=dtype, num_hidden_layers=1, attn_implementation="eager"
    )
    model.resize_token_embeddings(512)
    return model, torch.randint(512, (1, 12))


def saved_as(folder, tensor):
    """The first call whose dumped result is this tensor."""
    (file,) = folder.rglob("dump.json")
    for name, entry in json.loads(file.read_bytes())["data"].items():
        for result in entry["output"] * (not name.startswith("Module")):
            if isinstance(result, dict) and result.get("shape") == list(tensor.shape):
                saved = torch.load(file.with_name("dump_tensor_data") / result["data_name"])
                if saved.dtype is tensor.dtype and torch.equal(saved.nan_to_num(7), tensor.nan_to_num(7)):
                    return name


def main(folder, name, dtype, runs):
    (model, x), choices, planted, count = build(name, getattr(torch, dtype)), random.Random(name + dtype), [], None
    (config := Path(folder, "config.json")).write_text(
        json.dumps({"task": "tensor", "dump_path": folder, "level": "mix", "tensor": {"data_mode": ["all"]}})
    )
    config.chmod(0o640)
    debugger = PrecisionDebugger(str(config))
    for _ in range(int(runs)):
        debugger.start(model=model)
        with torch.no_grad(), Device(count and choices.randrange(count), choices) as device:
            model(x)
        debugger.stop()
        debugger.step()
        count = device.count
        planted.append(device.spoilt)
    names = [None if y is None else saved_as(Path(folder, f"step{n}"), y) for n, y in enumerate(planted)]
    Path(folder, "planted.json").write_text(json.dumps(names))


if __name__ == "__main__":
    main(*sys.argv[1:])
