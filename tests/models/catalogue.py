"""Public models by name, each as the path of an ONNX file and a feed for it.

What has to be exported or quantised is kept in build/models, or in the folder that NPUTWIN_MODELS_DIR names.
`python -m tests.models.catalogue [NAME ...]` makes the files and prints their paths.
"""

import os
import subprocess
import sys
import tempfile
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np
import onnx
from huggingface_hub import hf_hub_download

ROOT = Path(__file__).parents[2]
LIGHT = Path(onnx.__file__).parent / "backend/test/data/light"


def _exports():
    return import_module("tests.models.exports")  # PyTorch is slow to import, and a file that exists does not need it


def _kept(name, write):
    """The model's file, which `write(path)` makes if it is missing. No reader sees half of it."""
    folder = Path(os.environ.get("NPUTWIN_MODELS_DIR") or ROOT / "build/models")
    path = folder / f"{name}.onnx"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            write(draft := Path(scratch, path.name))
            draft.replace(path)
    return path


def _exported(name, feed, **options):
    return _kept(name, lambda path: _exports().export(in_torch(name), feed, path, **options)), feed


def _noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def image_feed(batch=1, seed=0):
    return {"image": _noise(batch, 3, 224, 224, seed=seed)}


def gpt2_feed(new=1, past=63, batch=1):
    """`new` tokens after a cache of `past`."""
    parts = [f"past.{layer}.{part}" for layer in range(12) for part in ("key", "value")]
    return {
        "input_ids": np.random.default_rng(new).integers(0, 50257, (batch, new)),
        "position_ids": np.tile(np.arange(past, past + new), (batch, 1)),
        "attention_mask": np.ones((batch, past + new), np.int64),
        **{name: _noise(batch, 12, past, 64, seed=seed) for seed, name in enumerate(parts)},
    }


def _gpt2():
    traced = gpt2_feed(new=3, past=5, batch=2)  # no extent is 1, which a trace might take for granted
    caches = [name for name in traced if name.startswith("past")]
    symbolic = {"input_ids": {1: "new"}, "position_ids": {1: "new"}, "attention_mask": {1: "total"}}
    symbolic |= {name: {2: "past"} for name in caches}
    outputs = ["logits", *(name.replace("past", "present") for name in caches)]
    return _exported("gpt2", traced, outputs=outputs, symbolic=symbolic)[0], gpt2_feed()


def _whisper_encoder():
    feed = {"input_features": _noise(1, 80, 3000) / 2}
    return _exported("whisper_encoder", feed, outputs=["encoded"])


def _whisper_decoder():
    feed = {"input_ids": np.random.default_rng(0).integers(0, 50257, (1, 16)), "encoded": _noise(1, 1500, 384)}
    symbolic = {"input_ids": {1: "length"}}
    return _exported("whisper_decoder", feed, symbolic=symbolic)


def minilm_file(name="model"):
    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{name}.onnx"))


def text_feed(batch=1, length=128):
    """For BERT and its kin. The last sixteenth of each row is padding."""
    ids = np.random.default_rng(0).integers(1000, 30522, (batch, length))
    mask = np.tile(np.arange(length) < length - length // 16, (batch, 1)).astype(np.int64)
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


def _bert():
    traced = text_feed(batch=2, length=19)
    symbolic = {name: {1: "length"} for name in traced}
    return _exported("bert", traced, outputs=["last_hidden_state"], symbolic=symbolic)[0], text_feed()


def smollm2_file(lowered=False):
    """SmolLM2-135M in float16 with `npu::` operators, or lowered to standard ONNX."""

    def build(path):
        example = [sys.executable, ROOT / "examples/smollm2.py", "--dtype=float16", "--tokens=1", "--save", path]
        subprocess.run(example, check=True, stdout=subprocess.DEVNULL)

    def lower(path):
        subprocess.run([sys.executable, "-m", "nputwin", "lower", smollm2_file(), "-o", path], check=True)

    return _kept("smollm2_lowered", lower) if lowered else _kept("smollm2", build)


def smollm2_feed(new=1, past=256):
    """`new` tokens after a cache of `past`."""
    parts = [f"past.{layer}.{part}" for layer in range(30) for part in ("key", "value")]
    caches = {name: _noise(1, 3, past, 64, seed=seed).astype(np.float16) for seed, name in enumerate(parts)}
    return {"input_ids": np.random.default_rng(new).integers(100, 49152, (1, new)), **caches}


def _minilm_fused():
    """As ONNX Runtime's optimiser for transformers leaves it, in com.microsoft operators."""

    def write(path):
        from onnxruntime.transformers.optimizer import optimize_model

        onnx.save(optimize_model(str(minilm_file()), "bert", 12, 384, opt_level=0).model, path)

    return _kept("minilm_fused", write), text_feed()


def _quantized_resnet(name, form, activations):
    def write(path):
        from onnxruntime import quantization

        class Samples(quantization.CalibrationDataReader):
            feeds = (image_feed(seed=seed) for seed in range(1, 5))

            def get_next(self):
                return next(self.feeds, None)

        options = {"quant_format": quantization.QuantFormat[form], "per_channel": True}
        options["activation_type"] = quantization.QuantType[activations]
        quantization.quantize_static(onnx.load(load("resnet18")[0]), path, Samples(), **options)

    return _kept(name, write), image_feed()


def _light(path):
    graph = onnx.load(path).graph
    stored = {tensor.name for tensor in graph.initializer}
    shapes = {x.name: [dim.dim_value for dim in x.type.tensor_type.shape.dim] for x in graph.input}
    return path, {name: _noise(*shape) for name, shape in shapes.items() if name not in stored}


_MODELS = {
    "resnet18": lambda: _exported("resnet18", image_feed()),
    "resnet50": lambda: _exported("resnet50", image_feed()),
    "mobilenet_v2": lambda: _exported("mobilenet_v2", image_feed()),
    "vit": lambda: _exported("vit", image_feed()),
    "bert": _bert,
    "gpt2": _gpt2,
    "whisper_encoder": _whisper_encoder,
    "whisper_decoder": _whisper_decoder,
    "minilm": lambda: (minilm_file(), text_feed()),
    "minilm_8x256": lambda: (minilm_file(), text_feed(8, 256)),
    "minilm_fused": _minilm_fused,
    "minilm_quantized": lambda: (minilm_file("model_quantized"), text_feed()),
    "resnet18_qdq": partial(_quantized_resnet, "resnet18_qdq", "QDQ", "QInt8"),
    "resnet18_qoperator": partial(_quantized_resnet, "resnet18_qoperator", "QOperator", "QUInt8"),
    **{path.stem: partial(_light, path) for path in sorted(LIGHT.glob("*.onnx"))},
}
NAMES = tuple(_MODELS)


def load(name):
    """The path of the model's file, and a feed."""
    return _MODELS[name]()


def in_torch(name):
    """The model as a PyTorch module that takes the feed's arrays in order, or None if we have none."""
    build = _exports().MODULES.get(name)
    return build and build().eval()


def onnx_runtime(path, threads=0):
    """An ONNX Runtime session whose int8 products do not saturate."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.x64quantprecision", "1")
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    return onnxruntime.InferenceSession(path, options)


if __name__ == "__main__":
    for name in sys.argv[1:] or NAMES:
        print(name, load(name)[0], flush=True)
