"""ONNX Runtime's exceptions. Each is also one of nputwin's."""

from nputwin.errors import Error, InvalidInput, InvalidModel, Unsupported


class Fail(Error):
    """A failure that has no class of its own."""


class InvalidArgument(InvalidInput):
    """A name, an array or an option does not suit the model."""


class NoSuchFile(InvalidInput):
    """The model's path leads nowhere."""


class InvalidProtobuf(InvalidModel):
    """The file is not an ONNX model."""


class InvalidGraph(InvalidModel):
    """The model breaks a rule of ONNX."""


class NotImplemented(Unsupported):
    """The stand-in cannot do what an option asks."""


class RuntimeException(Error):
    """Never raised here, but callers catch it."""


class EPFail(Error):
    """Never raised here, but callers catch it."""
