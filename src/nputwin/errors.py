"""The exceptions that nputwin raises on purpose."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self


class Error(Exception):
    """Base of every error that nputwin raises on purpose."""

    def _at(self, place: str) -> Self:
        """Put the file or node where it happened in front of the message."""
        if place:
            self.args = (f"{place}: {self}",)
        return self


class InvalidModel(Error):
    """The model breaks a rule of its format or of one of its operators."""


class InvalidInput(Error):
    """An argument or an input array does not suit the model."""


class Unsupported(Error):
    """The request is valid, but nputwin cannot carry it out."""


class LimitExceeded(Error):
    """The request is past a stated limit, or needs more memory than there is."""


class Unpredictable(Error):
    """The format leaves the result open, where it could have called the model or its input invalid."""


class UnpredictableModel(Unpredictable, InvalidModel):
    pass


class UnpredictableInput(Unpredictable, InvalidInput):
    pass


class InternalError(Error):
    """A bug in nputwin, and no fault of the model or its inputs."""


def internal_error(cause: BaseException, doing: str) -> InternalError:
    return InternalError(f"internal error while {doing} ({type(cause).__name__}: {cause}); this is a bug in nputwin")


@contextmanager
def our_fault(doing: str) -> Iterator[None]:
    """Around work on a model that has passed its checks, where anything unforeseen is a bug."""
    try:
        yield
    except (Error, MemoryError, Warning):
        raise
    except Exception as error:
        raise internal_error(error, doing) from error
