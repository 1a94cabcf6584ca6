"""Hold healthy runtimes to the judge on the whole catalogue: `python -m tests.compare.census [MODEL ...]`.

Each gives every tensor, and then only the outputs, for which it may fuse what it likes. Any fault is a false alarm.
With `--float16`, the runtime is PyTorch in that type, which gives only the outputs.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx

import nputwin
from benchmarks.peers import in_openvino, onnx_runtime
from nputwin.compare import api
from nputwin.compare.interpreter import Stepper
from nputwin.compare.sources import runtimes
from nputwin.dialects.readers import read_model
from tests.models import architectures


def with_every_output(path, names, folder):
    model = onnx.load(path)
    extra = set(names) & {name for node in model.graph.node for name in node.output} - {
        x.name for x in model.graph.output
    }
    model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, sorted(extra)))
    onnx.save(model, copy := Path(folder, "every.onnx"))
    return copy, [x.name for x in model.graph.output]


def observations(path, stepper, feed):
    yield "ONNX Runtime", runtimes.on_onnx_runtime(path, stepper, feed).arrays
    with tempfile.TemporaryDirectory() as folder:
        every, names = with_every_output(path, runtimes.varying_names(stepper.graph), folder)
        yield "nputwin", dict(zip(names, nputwin.InferenceSession(every).run(None, feed), strict=True))
    outputs = list(stepper.graph.outputs)
    yield "ONNX Runtime, optimised", dict(zip(outputs, onnx_runtime(path, 1).run(None, feed), strict=True))
    yield "OpenVINO", dict(zip(outputs, map(np.array, in_openvino(path, feed, 1)()), strict=True))


def in_float16(name, stepper, feed):
    if (module := architectures.in_torch(name)) is not None:
        import torch

        with torch.no_grad():
            found = module.half()(
                *(x.half() if x.is_floating_point() else x for x in map(torch.from_numpy, feed.values()))
            )
        found = found if isinstance(found, tuple | list) else [found]
        yield "PyTorch, float16", dict(zip(stepper.graph.outputs, (x.numpy() for x in found), strict=True))


def main(names, is_narrow):
    alarms = 0
    for name in names:
        path, feed = architectures.load(name)
        stepper = Stepper(read_model(path))
        for runtime, tensors in in_float16(name, stepper, feed) if is_narrow else observations(path, stepper, feed):
            rows = api.judge(stepper, tensors, feed, "float16" if is_narrow else None).rows
            faults, loose = ([x for x in rows if x.verdict == verdict] for verdict in ("fault", "inconclusive"))
            worst, alarms = max(rows, key=lambda row: row.excess or 0), alarms + bool(faults)
            closest = f"at most {worst.excess or 0:.2f} of the tolerance, at {worst.node} ({worst.operator})"
            print(
                f"{name}, {runtime}: {len(faults)} faults, {len(loose)} of {len(rows)} inconclusive, {closest}",
                flush=True,
            )
    return alarms


if __name__ == "__main__":
    asked = [x for x in sys.argv[1:] if x != "--float16"]
    sys.exit(
        bool(
            main(asked or [x for x in architectures.NAMES if x not in architectures.CONVERTED], "--float16" in sys.argv)
        )
    )
