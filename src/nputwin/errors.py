"""The exceptions that nputwin raises on purpose."""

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
