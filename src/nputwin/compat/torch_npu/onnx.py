"""Importing this is what lets torch_npu export its functions to ONNX. Here they are always ready for it."""
