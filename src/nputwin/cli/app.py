"""The `nputwin` command. It exits with 0 when all is well, with 1 when a comparison fails, and with 2 for bad input."""

import os
import sys
import warnings
from importlib import import_module

import typer

from nputwin.cli.output import printable
from nputwin.errors import Error, InvalidInput

_COMMANDS = ("run", "inspect", "lower", "compare", "repair", "bench", "ops")


def _app(arguments: list[str]) -> typer.Typer:
    """Only the command that is named is imported."""
    app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.callback(help="Run models written for NPUs on ordinary machines.")(lambda: None)
    for name in [name for name in arguments[:1] if name in _COMMANDS] or _COMMANDS:
        app.command()(getattr(import_module(f"nputwin.cli.{name}"), name))
    return app


def _show_warning(message: object, *details: object, **more: object) -> None:
    print(f"warning: {printable(message)}", file=sys.stderr)


def _run_and_flush() -> None:
    """Standard output may be a file on a full disk, and a flush at the exit is too late to report that."""
    try:
        _app(sys.argv[1:])()
    finally:
        try:
            print(end="", flush=True)
        except OSError as error:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python tries again at the exit
            if not isinstance(error, BrokenPipeError):  # `head` has read all that it wants
                raise InvalidInput(f"standard output cannot be written: {error.strerror}") from None


def main() -> None:
    with warnings.catch_warnings():
        warnings.showwarning = _show_warning
        try:
            _run_and_flush()
        except (Error, OSError) as error:
            print(f"error: {printable(error)}", file=sys.stderr)
            sys.exit(2)
