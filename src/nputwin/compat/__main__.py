"""Running a Python program, unchanged, with a stand-in in place of a package."""

import importlib.util
import os
import runpy
import sys

from nputwin.compat import _names, install
from nputwin.errors import Error, InvalidInput

_USAGE = """\
usage: python -m nputwin.compat NAME script.py [ARGS ...]
       python -m nputwin.compat NAME -m module [ARGS ...]

Runs the program so that `import NAME` gives nputwin's stand-in. NAME is one of: {names}"""


def _require_module(name: str) -> None:
    try:
        is_found = importlib.util.find_spec(name) is not None
    except ModuleNotFoundError:
        is_found = False
    if not is_found:
        raise InvalidInput(f"there is no module named {name!r}")


def _main(arguments: list[str]) -> int:
    """The program's own exceptions and exit status pass through."""
    usage = _USAGE.format(names=", ".join(_names()))
    if {"-h", "--help"} & set(arguments[:2]):
        print(usage)
        return 0
    is_module = arguments[1:2] == ["-m"]
    command = arguments[2 if is_module else 1 :]
    if not command:
        print(usage, file=sys.stderr)
        return 2
    program = command[0]
    try:
        if not is_module and not os.path.exists(program):
            raise InvalidInput(f"{program}: there is no such file")
        install(arguments[0])
        if is_module:
            _require_module(program)
    except (Error, ImportError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    sys.argv = command
    if is_module:
        runpy.run_module(program, run_name="__main__", alter_sys=True)
    else:
        if not sys.flags.safe_path:  # Python puts a script's folder where -m has put the working folder.
            sys.path[0] = os.path.dirname(os.path.realpath(program))
        runpy.run_path(program, run_name="__main__")
    return 0


if __name__ == "__main__":
    sys.exit(_main(sys.argv[1:]))
