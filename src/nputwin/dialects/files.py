"""Reading a model with the reader for its format."""

from nputwin.graph.source import SourceGraph


def read_model(model: object) -> SourceGraph:
    from nputwin.dialects.onnx.reader import read_onnx  # onnx is slow to import

    return read_onnx(model)
