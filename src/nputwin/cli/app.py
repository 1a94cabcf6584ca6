"""The `nputwin` command. It exits with 0 when all is well, with 1 when a comparison fails, and with 2 for bad input."""

import sys
import warnings

import typer

from nputwin.cli.bench import bench
from nputwin.cli.compare import compare
from nputwin.cli.inspect import inspect
from nputwin.cli.lower import lower
from nputwin.cli.ops import ops
from nputwin.cli.output import printable
from nputwin.cli.run import run
from nputwin.errors import Error

app = typer.Typer(
    help="Run models written for NPUs on ordinary machines.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for _command in (run, inspect, lower, compare, bench, ops):
    app.command()(_command)


def _show_warning(message: object, *details: object, **more: object) -> None:
    print(f"warning: {printable(message)}", file=sys.stderr)


def main() -> None:
    with warnings.catch_warnings():
        warnings.showwarning = _show_warning
        try:
            app()
        except (Error, OSError) as error:
            print(f"error: {printable(error)}", file=sys.stderr)
            sys.exit(2)
