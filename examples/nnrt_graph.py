"""Build a quantised edge detector with `nnrt.Graph` and run it. Given a path, also write it there as ONNX."""

import sys

import numpy as np

from nputwin import nnrt

graph = nnrt.Graph()
image = graph.input(np.uint8, [1, -1, -1, 1], scale=1 / 255)
sobel = graph.constant(np.int8([[-1, 0, 1], [-2, 0, 2], [-1, 0, 1]]).reshape(1, 3, 3, 1), scale=1 / 4)
edges = graph.conv2d(
    image, sobel, np.int32([0]), activation=nnrt.OH_NN_FUSED_RELU, out=nnrt.Output(np.uint8, scale=1 / 255)
)
model = graph.finish(edges)

rows = np.uint8([[0, 0, 0, 200, 200, 200, 0]] * 3)
print(model.compile().run([rows.reshape(1, 3, 7, 1)])[0].ravel().tolist())

if len(sys.argv) > 1:
    model.export(sys.argv[1])
