"""Plant a fault in one node of a small transformer, dump its tensors in float16, and let `nputwin compare` find it."""

import argparse
import subprocess
import sys
from pathlib import Path

import llama
import numpy as np
import onnx
from onnx import helper, numpy_helper

import nputwin

CONFIG = llama.Config(layers=4, heads=5, key_value_heads=5, head_size=24, longest=32)
WIDTH = CONFIG.heads * CONFIG.head_size


def break_tail(model: onnx.ModelProto, name: str) -> None:
    """Make a node work in whole blocks of 16 columns, and forget the rest."""
    position, node = next((at, node) for at, node in enumerate(model.graph.node) if node.name == name)
    written = (np.arange(WIDTH) < WIDTH // 16 * 16).astype(np.float16)
    model.graph.initializer.append(numpy_helper.from_array(written, "written"))
    model.graph.node.insert(position + 1, helper.make_node("Mul", ["whole", "written"], list(node.output)))
    node.output[0] = "whole"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=Path("build/find_fault"))
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    weights = llama.random_weights(CONFIG, vocabulary=500, inner=256)
    onnx.save(model := llama.build(CONFIG, weights, np.float32), folder / "model.onnx")

    # The device runs the float32 model in float16, as Ascend's compiler does by default.
    device = llama.build(CONFIG, weights, np.float16)
    planted = [node.name for node in device.graph.node if node.name.startswith("layers.1/MatMul")][-1]
    break_tail(device, planted)
    names = [node.output[0] for node in model.graph.node if node.op_type != "Transpose"]
    del device.graph.output[:]
    device.graph.output.extend(map(helper.make_empty_tensor_value_info, names))
    feed = llama.first_feed(CONFIG, [np.arange(0, 480, 20)], np.float16)
    tensors = nputwin.InferenceSession(device, engine="reference").run(None, feed)
    np.savez(folder / "dump.npz", **feed, **dict(zip(names, tensors, strict=True)))

    arguments = ["compare", "model.onnx", "--against", "dump.npz", "--html", "report.html", "--extract", "case"]
    print(f"The fault is in {planted!r}. In {folder}:\n\n$ nputwin {' '.join(arguments)}", flush=True)
    sys.exit(subprocess.run([sys.executable, "-m", "nputwin", *arguments], cwd=folder).returncode != 1)


if __name__ == "__main__":
    main()
