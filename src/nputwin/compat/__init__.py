"""Stand-ins: modules that copy another package's interface, so that its callers run on nputwin unchanged.

Every public module or package in this folder is the stand-in for the package of its name.
"""

import pkgutil as _pkgutil
import sys as _sys
from importlib import import_module as _import_module

from nputwin.compat._finder import StandInFinder as _StandInFinder
from nputwin.errors import InvalidInput as _InvalidInput

__all__ = ["install"]


def _names() -> list[str]:
    return [module.name for module in _pkgutil.iter_modules(__path__) if not module.name.startswith("_")]


def install(name: str) -> None:
    """Make `import name` give the stand-in for the rest of this process, even if the real package is installed."""
    if name not in _names():
        raise _InvalidInput(f"there is no stand-in for {name!r}; there are stand-ins for {', '.join(_names())}")
    if any(isinstance(finder, _StandInFinder) and finder.name == name for finder in _sys.meta_path):
        return
    if _sys.modules.get(name) is not None:
        raise _InvalidInput(f"the real {name} is already imported; call install({name!r}) before anything imports it")
    finder = _StandInFinder(name)
    _sys.meta_path.insert(0, finder)
    try:
        _import_module(name)
    except BaseException:
        _sys.meta_path.remove(finder)
        raise
