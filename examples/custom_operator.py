"""A custom operator that is traced, fused and compiled. This file also serves as a `--plugin`."""

import numpy as np
import onnx.parser

import nputwin


@nputwin.custom_op("my.domain", "SoftCap")
def soft_cap(x, *, cap: float = 30.0):
    return cap * np.tanh(x / cap)


MODEL = """
<ir_version: 10, opset_import: ["" : 18, "my.domain" : 1]>
capped (float[rows, columns] scores) => (float[rows, columns] chances) {
    capped = my.domain.SoftCap <cap = 5.0> (scores)
    chances = Softmax (capped)
}
"""

if __name__ == "__main__":
    session = nputwin.InferenceSession(onnx.parser.parse_model(MODEL))
    feed = {"scores": np.array([[1, 2, 100]], np.float32)}
    print(session.run(None, feed)[0])
    print(session.explain(feed))
