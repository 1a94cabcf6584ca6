"""Of ONNX Runtime's tools for transformers, only what callers need for inference."""
