"""Plant one fault at a random node of a real model, and see whether the comparison names it first.

`python -m tests.compare.trials` runs 100 trials with faults and 24 without. It fails if fewer than 98 in 100 are
found, if more than 2 get a wrong cause, or if a clean dump raises an alarm. A trial follows from its seed.
"""

import argparse
import sys
import tempfile
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx

from nputwin.compare import api
from nputwin.compare.interpreter import Stepper
from nputwin.dialects.readers import read_model
from nputwin.formats.precision import Precision
from tests.compare.device_files import write_device_dump
from tests.compare.devices import OnnxRuntime, PyTorch
from tests.models import architectures, catalogue

MODELS = ("minilm", "resnet18", "smollm2")
ARCHITECTURES = (
    "mobilenet_v3", "shufflenet_v2", "yolov8n", "ppocr_v2_cls", "ppocr_v4_rec", "crnn", "electra_small",
    "wakeword_embedding", "rapid_orientation",
)  # fmt: skip
"""Small ones of the speed benchmark's. ONNX Runtime runs them in float32 only."""
FORMS = {"npz": 1, "safetensors": 1 / 2, "binary": 1 / 2, "npy": 1 / 4}
"""The share of the tensors that each kind of dump holds. The last two are fused, renamed and padded as Ascend's."""


def _size(y):
    """A typical magnitude, which a mask does not sway."""
    sizes = abs(y[(y != 0) & (abs(y) < 6e4)].astype(np.float64))
    return sizes.mean() if sizes.size else 1.0


def _at_one(y, random, change):
    y = np.array(y, order="C")
    at = random.choice(np.flatnonzero(y) if y.any() else y.size)
    y.reshape(-1)[at : at + 1] = change(y.reshape(-1)[at : at + 1])
    return y


def _bits(y):
    return np.array(y, order="C").view(f"u{y.itemsize}")


def _swapped_axes(y, random):
    axes = np.flatnonzero(np.array(y.shape) > 1)
    return y.swapaxes(*random.choice(axes, 2, replace=False)).reshape(y.shape) if len(axes) > 1 else y


def _tail_block(y, random):
    axes, y = np.flatnonzero(np.array(y.shape) > 16), y.copy()
    if len(axes):
        view = np.moveaxis(y, random.choice(axes), 0)
        view[(len(view) - 1) // 16 * 16 :] = 0
    return y


def _truncated(y, random):
    """To bfloat16's digits."""
    dropped = np.finfo(y.dtype).nmant - 7
    return (_bits(y) >> dropped << dropped).view(y.dtype)


FAULTS = {
    "one NaN": lambda y, random: _at_one(y, random, lambda x: np.nan),
    "overflow": lambda y, random: np.where(abs(y) > 0.9 * abs(y).max(), np.copysign(np.inf, y), y),
    "saturation": lambda y, random: np.clip(y, -abs(y).max() / 2, abs(y).max() / 2),
    "underflow": lambda y, random: np.where(abs(y) < _size(y) / 8, 0, y),
    "truncation": _truncated,
    "swapped axes": _swapped_axes,
    "tail block": _tail_block,
    "scale 1.03": lambda y, random: y * 1.03,
    "address off by one": lambda y, random: np.roll(y, 1),
    "one exponent bit": lambda y, random: _at_one(
        y, random, lambda x: (_bits(x) ^ 2 << np.finfo(x.dtype).nmant).view(x.dtype)
    ),
}
RIGHT_CAUSES = {
    "one NaN": {"nan"},
    "overflow": {"overflow", "nan"},
    "saturation": {"saturation"},
    "underflow": {"underflow"},
    "truncation": {"narrow_precision", "rounding_mode"},
    "swapped axes": {"swapped_axes"},
    "tail block": {"tail_block"},
    "scale 1.03": {"scale"},
    "one exponent bit": {"one_channel", "overflow", "nan"},
}
"""What may be named first. Within a span an infinity turns into NaN, and one element spreads along its row."""


@cache
def _model(name):
    if name in ARCHITECTURES:
        return onnx.load(architectures.path(name))
    if name == "minilm":
        return onnx.load(catalogue.minilm_file())
    if name == "smollm2":
        import smollm2

        return smollm2.build("float32")[1]
    model = onnx.load(catalogue.load(name)[0])
    for extent in model.graph.input[0].type.tensor_type.shape.dim[2:]:
        extent.dim_param = "side"
    return model


@cache
def _stepper(name):
    return Stepper(read_model(_model(name)))


@cache
def _device(name, dtype):
    return (PyTorch if name == "smollm2" else OnnxRuntime)(_model(name), dtype)


def _feed(name, random):
    if name in ARCHITECTURES:
        return architectures.sample(name, int(random.integers(1000)))
    length = int(random.integers(6, 20))
    if name == "minilm":
        ids, mask = random.integers(1000, 30000, (1, length)), np.arange(length)[None] < length - 2
        return {"input_ids": ids, "attention_mask": mask.astype(np.int64), "token_type_ids": np.zeros_like(ids)}
    if name == "smollm2":
        caches = {x.name: np.zeros((1, 3, 0, 64), np.float32) for x in _model(name).graph.input[1:]}
        return {"input_ids": random.integers(100, 49152, (1, length)), **caches}
    patches = random.standard_normal((1, 3, 9, 9)).repeat(8, 2).repeat(8, 3)  # neighbours agree, as in a photograph
    return {"image": (patches + random.standard_normal(patches.shape) / 4).astype(np.float32)}


def _thinned(name, tensors, form, random):
    graph = _model(name).graph
    ends = {x.name for x in (*graph.input, *graph.output)}
    return [tensor for tensor in tensors if random.random() < FORMS[form] or tensor in ends]


def _compare(name, tensors, dumped, form):
    kept = {tensor: np.asarray(tensors[tensor], order="C") for tensor in dumped}
    with tempfile.TemporaryDirectory() as folder:
        path, atc_graph = Path(folder, f"dump.{form}"), None
        if form == "npz":
            np.savez(path, **kept)
        elif form == "safetensors":
            from safetensors.numpy import save_file

            save_file(kept, path)
        else:
            atc_graph = write_device_dump(path, _model(name), kept, form)
        return api.prepare(_stepper(name), str(path), {}, Precision(), atc_graph).run(form)


class Outcome(NamedTuple):
    passed: bool
    text: str
    span: int = 0
    is_misleading: bool = False


def _setting(seed, name):
    random = np.random.default_rng(seed)
    dtype, form = str(random.choice(["float32", "float16"])), str(random.choice(list(FORMS)))
    return random, "float32" if name in ARCHITECTURES else dtype, form, _feed(name, random)


def with_fault(seed, name):
    random, dtype, form, feed = _setting(seed, name)
    device, kind = _device(name, dtype), list(FAULTS)[seed % len(FAULTS)]
    clean = device.run(feed)

    def fault(y):
        with np.errstate(all="ignore"):
            return FAULTS[kind](y, np.random.default_rng(seed)).astype(y.dtype)

    # The first node, in a random order, where the fault changes a dumped bit: a Relu may leave nothing to find.
    dumped = _thinned(name, clean, form, random)
    for node in (device.nodes[position] for position in random.permutation(len(device.nodes))):
        y = clean.get(node.output[0])
        if y is not None and y.dtype.kind == "f" and not np.array_equal(fault(y), y):
            tensors = device.run(feed, node.name, fault)
            if not all(np.array_equal(tensors[tensor], clean[tensor]) for tensor in dumped):
                break
    faults = _compare(name, tensors, dumped, form).faults
    text = f"{seed} {name} {dtype} {form}: {kind} at {node.name}: "
    if not faults:
        return Outcome(False, text + "no alarm")
    span, causes = faults[0].fault.span, [cause.kind for cause in faults[0].fault.causes]
    text += f"named {faults[0].node}, span of {len(span)}, {causes}"
    is_misleading = bool(causes) and causes[0] not in RIGHT_CAUSES.get(kind, ())
    return Outcome(node.name in [x.name for x in span], text + " WRONG CAUSE" * is_misleading, len(span), is_misleading)


def without_fault(seed, name, dtype, form):
    random, *_, feed = _setting(seed, name)
    tensors = _device(name, dtype).run(feed)
    result = _compare(name, tensors, _thinned(name, tensors, form, random), form)
    worst = max(result.rows, key=lambda row: row.excess or 0)
    unjudged = sum(row.verdict in ("inconclusive", "unchecked") for row in result.rows)
    text = f"{seed} {name} {dtype} {form}: {len(result.faults)} alarms, {unjudged} of {len(result.rows)} not judged"
    return Outcome(not result.faults, f"{text}, at most {worst.excess:.2f} of the tolerance at {worst.node}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=100)
    parser.add_argument("--seed", type=int, default=2000, help="that of the first trial")
    parser.add_argument("--models", nargs="+", choices=MODELS + ARCHITECTURES, default=MODELS + ARCHITECTURES)
    arguments = parser.parse_args()
    sys.path.append(str(Path(__file__).parents[2] / "examples"))

    def shown(outcome):
        print("ok    " if outcome.passed else "FAILED", outcome.text, flush=True)
        return outcome

    models, seeds = arguments.models, range(arguments.seed, arguments.seed + arguments.trials)
    settings = [
        (name, dtype, form) for name in models if name in MODELS for dtype in ("float32", "float16") for form in FORMS
    ]
    clean = [shown(without_fault(arguments.seed + at, *setting)) for at, setting in enumerate(settings)]
    outcomes = [shown(with_fault(seed, models[at * len(models) // len(seeds)])) for at, seed in enumerate(seeds)]
    spans, misleading = [x.span for x in outcomes if x.passed], sum(x.is_misleading for x in outcomes)
    alarms = sum(not outcome.passed for outcome in clean)
    print(f"Named first in {len(spans)} of {len(seeds)}; {spans.count(1)} as one node, at most {max(spans, default=0)}")
    print(f"Alarms from {alarms} of {len(clean)} clean dumps; {misleading} wrong causes")
    sys.exit(bool(alarms) or len(spans) < 0.98 * len(seeds) or misleading > 0.02 * len(seeds))


if __name__ == "__main__":
    main()
