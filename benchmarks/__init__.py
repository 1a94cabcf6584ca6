"""Side-by-side timings. `python -m benchmarks` runs them all."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime would report to Microsoft, from a thread beside the timed ones
