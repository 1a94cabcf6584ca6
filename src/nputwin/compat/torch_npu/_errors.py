"""Errors that are both nputwin's and of the built-in class that callers of torch_npu catch."""

from nputwin.errors import Error, InvalidInput, Unsupported


class _Missing(Unsupported, AttributeError):
    pass


class _Invalid(InvalidInput, RuntimeError):
    pass


class NotSupported(Unsupported, NotImplementedError):
    pass


def missing_attribute(module: str, name: str) -> AttributeError:
    return _Missing(f"nputwin's stand-in for torch_npu does not have {module}.{name}")


def as_runtime_error(error: Error) -> Exception:
    if isinstance(error, RuntimeError):
        return error
    return (_Invalid if isinstance(error, InvalidInput) else NotSupported)(*error.args)
