"""`mmdeploy_kernels.py MODEL.onnx FEED.npz OUT.npy` runs a model on ONNX Runtime with mmdeploy's own operators."""

import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnxruntime

model, feed, target = sys.argv[1:]
options = onnxruntime.SessionOptions()
options.register_custom_ops_library(str(Path(find_spec("mmdeploy_runtime").origin).with_name("libmmdeploy_ort_net.so")))
np.save(target, onnxruntime.InferenceSession(model, options).run(None, dict(np.load(feed)))[0])
