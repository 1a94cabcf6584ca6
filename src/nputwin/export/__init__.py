"""Writing a model in standard ONNX, for any other runtime."""

from nputwin.export.files import save_model
from nputwin.export.model import lower_model

__all__ = ["lower_model", "save_model"]
