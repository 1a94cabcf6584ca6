"""`nputwin repair`, in a folder that holds m.onnx and its samples."""

import subprocess
import sys


def repair_in(folder, *options):
    command = [sys.executable, "-m", "nputwin", "repair", "m.onnx", "--samples", "samples", "-o", "fixed.onnx"]
    return subprocess.run([*command, *map(str, options)], cwd=folder, capture_output=True, text=True)
