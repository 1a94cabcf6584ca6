"""Build a small transformer with `npu::` operators, run it, and show its error against float64 and its time.

It leaves the model in a folder (default: build/demo), to try the `nputwin` command on.
"""

import statistics
import sys
import timeit
from pathlib import Path

import llama
import ml_dtypes
import numpy as np
import onnx

import nputwin

CONFIG = llama.Config(layers=4, heads=8, key_value_heads=4, head_size=32)
TOKENS = np.random.default_rng(0).integers(0, 2000, (1, 128))


def milliseconds(session: nputwin.InferenceSession, feed: dict[str, np.ndarray]) -> float:
    return 1000 * statistics.median(timeit.repeat(lambda: session.run(["logits"], feed), number=1, repeat=7))


def main(folder: Path) -> None:
    weights = llama.random_weights(CONFIG, vocabulary=2000, inner=768)
    print(f"A {CONFIG.layers}-layer decoder with NPURmsNorm, NPURotaryMul and NPUScaledMaskedSoftmax, 128 tokens\n")
    print(f"{'type':10}{'error against float64':>23}{'compiled':>13}{'NumPy reference':>18}")
    for dtype in (np.float32, np.float16, ml_dtypes.bfloat16):
        model, feed = llama.build(CONFIG, weights, dtype), llama.first_feed(CONFIG, TOKENS, dtype)
        compiled, reference, golden = (
            nputwin.InferenceSession(model, engine=engine) for engine in ("compiled", "reference", "float64")
        )
        (logits,), (exact,) = compiled.run(["logits"], feed), golden.run(["logits"], feed)
        error = np.abs(logits.astype(np.float64) - exact).max() / np.abs(exact).max()
        times = f"{milliseconds(compiled, feed):10.1f} ms{milliseconds(reference, feed):15.1f} ms"
        print(f"{np.dtype(dtype).name:10}{error:23.1e}{times}")
    print("\nThe error is the largest in the logits, relative to the largest logit.")

    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(llama.build(CONFIG, weights, np.float16), folder / "decoder.onnx")
    print(f"Next: nputwin inspect {folder / 'decoder.onnx'}")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "build/demo"))
