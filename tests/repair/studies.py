"""Repair real models, and check the results with other tools: `python -m tests.repair.studies FOLDER MODEL BOUND`.

It needs scikit-image and espeak-ng, and onnxconverter-common for `--peer`.
"""

import argparse
import json
import sys
import time
from importlib import import_module
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx.reference import ReferenceEvaluator
from onnxruntime import quantization

import nputwin
from tests.models.conversions import Samples
from tests.repair.commands import repair_in

_SEARCHED, _OTHERS, _CONFIRMED = 32, 100, 2
_QUANTISED = {"resnet18": ["Conv", "Gemm"], "minilm": ["MatMul"]}


def _session(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level, options.log_severity_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL, 3
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model, options)


def _error(found, expected):
    errors = [np.linalg.norm(x - y) / np.linalg.norm(y) for x, y in zip(found, expected, strict=True)]
    return np.nan_to_num(errors, nan=np.inf, posinf=np.inf).max()


def _errors(session, feeds, golden):
    return np.array([_error(session.run(None, feed), x) for feed, x in zip(feeds, golden, strict=False)])


def _repaired(folder, feeds, *options):
    (folder / "samples").mkdir(exist_ok=True)
    for number, feed in enumerate(feeds):
        np.savez(folder / f"samples/{number:02}.npz", **feed)
    started, done = time.monotonic(), repair_in(folder, "--json", *options)
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    print(
        f"{time.monotonic() - started:.0f} s: {len(found['kept'])} kept, {found['narrow_share']:.1%} narrow", flush=True
    )
    return found


def _wide_products(model):
    graph = onnx.shape_inference.infer_shapes(model).graph
    narrow = {x.name for x in graph.value_info if x.type.tensor_type.elem_type == onnx.TensorProto.FLOAT16}
    products = [node.output[0] in narrow for node in graph.node if node.op_type in ("MatMul", "Gemm", "Conv")]
    return f"{products.count(False)} of {len(products)} products wide"


def _check(label, path, feeds, golden):
    """Our strict engine rounds at each node. The reference evaluator computes in NumPy's float16."""
    ours = _errors(nputwin.InferenceSession(path, strict=True), feeds, golden).max()
    theirs = _errors(ReferenceEvaluator(str(path)), feeds[:_CONFIRMED], golden).max()
    print(
        f"{label}: {ours:.2g} on {len(feeds)} others, {theirs:.2g} by the evaluator; {_wide_products(onnx.load(path))}",
        flush=True,
    )


def in_float16(folder, feeds, bound, peer):
    exact, others = _session(folder / "m.onnx"), feeds[_SEARCHED:]
    golden = [exact.run(None, feed) for feed in others]
    plain = nputwin.InferenceSession(folder / "m.onnx", precision="float16")
    print(f"plain float16: up to {_errors(plain, others, golden).max():.2g}", flush=True)
    _repaired(folder, feeds[:_SEARCHED], "--as", "float16", "--max-error", bound)
    _check("repaired", folder / "fixed.onnx", others, golden)
    if peer:
        from onnxconverter_common import auto_mixed_precision as theirs

        # It checks its attempts in ONNX Runtime, whose CPU kernels compute float16 in float32 and so see no error.
        probe, started = theirs.get_tensor_values_using_ort, time.monotonic()
        theirs.get_tensor_values_using_ort = lambda model, feed, *names, **options: (
            probe(model, feed, *names, **options) if names else ReferenceEvaluator(model).run(None, feed)
        )
        model = theirs.auto_convert_mixed_precision(
            onnx.load(folder / "m.onnx"), feeds[0], lambda x, y: _error(y, x) <= bound, keep_io_types=True
        )
        print(f"onnxconverter-common: {time.monotonic() - started:.0f} s on one sample", flush=True)
        onnx.save(model, folder / "peer.onnx")
        _check("onnxconverter-common", folder / "peer.onnx", others, golden)


def in_int8(folder, feeds, bound, op_types):
    """Against ONNX Runtime's quantiser, asked for each layer alone, and then for a greedy choice of exclusions."""
    source, exact = folder / "m.onnx", _session(folder / "m.onnx")
    golden, cache = [exact.run(None, feed) for feed in feeds], folder / "ranges.json"
    names = [node.name for node in onnx.load(source).graph.node if node.op_type in op_types]

    def errors_with(layers, path=folder / "trial.onnx"):
        options = {"op_types_to_quantize": op_types, "nodes_to_quantize": layers, "calibration_cache_path": cache}
        quantization.quantize_static(source, path, Samples(feeds), per_channel=True, **options)
        return _errors(_session(path), feeds, golden)

    print(f"all quantised: up to {errors_with(names, folder / 'int8.onnx').max():.2g}", flush=True)
    found = _repaired(folder, feeds, "--against", "int8.onnx", "--max-error", bound)
    print(f"repaired: up to {_errors(_session(folder / 'fixed.onnx'), feeds, golden).max():.3g}", flush=True)
    theirs = sorted(names, key=lambda name: -np.linalg.norm(errors_with([name])))[:5]
    print(f"of its five most harmful, we have {sum(x['node'] in theirs for x in found['ranking'][:5])}", flush=True)
    left, error = names, np.inf
    while error > bound and len(names) - len(left) < len(found["kept"]) - 2:  # past that, we are within one of it
        error, left = min((errors_with(rest := [x for x in left if x != name]).max(), rest) for name in left)
        print(f"greedy: {error:.3g} with {len(names) - len(left)} in float", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("model", choices=["flan_t5_small", "detr", "whisper_tiny", *_QUANTISED])
    parser.add_argument("bound", type=float)
    parser.add_argument("--peer", action="store_true", help="in float16, beside onnxconverter-common")
    arguments = parser.parse_args()
    sys.path.append(str(Path(__file__).parents[2] / "examples"))
    import_module("tests.models.modules")  # it brings timm, which DETR needs, before transformers looks for it
    from tests.repair import subjects

    (folder := arguments.folder).mkdir(exist_ok=True)
    subject = getattr(subjects, arguments.model)
    if arguments.model in _QUANTISED and not arguments.peer:
        in_int8(folder, subject(folder / "m.onnx", 8), arguments.bound, _QUANTISED[arguments.model])
    else:
        in_float16(folder, subject(folder / "m.onnx", _SEARCHED + _OTHERS), arguments.bound, arguments.peer)


if __name__ == "__main__":
    main()
