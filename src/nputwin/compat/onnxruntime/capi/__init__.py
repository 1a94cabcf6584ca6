"""The modules from which callers import ONNX Runtime's exceptions and classes."""

from nputwin.compat.onnxruntime.capi import onnxruntime_pybind11_state

__all__ = ["onnxruntime_pybind11_state"]
