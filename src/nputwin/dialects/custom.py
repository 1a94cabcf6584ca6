"""Operators that users define."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

from nputwin.dialects.operator import Dialect, Function, Operator
from nputwin.dialects.traced import TensorSpec, Traced
from nputwin.errors import Error, InvalidInput, InvalidModel
from nputwin.formats.dtypes import Array, as_dtype
from nputwin.graph.dims import Expression, Undecided, may_be_at_most
from nputwin.graph.types import TensorType
from nputwin.lang import functions as fn
from nputwin.lang.checks import RuleBroken, require
from nputwin.lang.tensor import Tensor

DIALECTS: dict[str, Dialect] = {}


def custom_op(domain: str, name: str, *, infer: Callable[..., Any] | None = None) -> Callable[[Function], Function]:
    """Register the decorated function as the operator `domain::name`, for sessions created afterwards.

    Positional parameters are the node's inputs, and keyword-only ones its attributes. The function is traced:
    its operators and NumPy calls become core operators, which are fused and compiled.

    With `infer`, it is called on NumPy arrays in every run instead. `infer` takes the same arguments, with an object
    that has `.dtype` and `.shape` for each array, and returns `(dtype, shape)`, or a list of them for several outputs.
    """
    if not isinstance(domain, str) or not isinstance(name, str) or not name:
        raise InvalidInput(f"custom_op takes a domain and a name as strings, not {domain!r} and {name!r}")

    def decorate(function: Function) -> Function:
        lowering = _traced(function) if infer is None else _opaque(function, infer)
        register(domain, name, functools.wraps(function)(lowering))
        return function

    return decorate


def register(domain: str, name: str, lowering: Callable[..., Any]) -> None:
    dialect = DIALECTS.setdefault(key := "" if domain == "ai.onnx" else domain, Dialect("custom", (key,)))
    # The same definition may come again, as when a notebook's cell or a plug-in is run twice.
    for earlier in dialect.operators.get(name, ()):
        if _origin(earlier.function) != _origin(lowering):
            raise InvalidInput(f"{domain}::{name} is already registered, by {_origin(earlier.function)}")
    dialect.operators[name] = [Operator(dialect, name, lowering, since=0)]


def _origin(function: Callable[..., Any]) -> str:
    return f"{function.__qualname__} in {function.__module__}"


def _users(function: Callable[..., Any], operands: Iterable[object], attributes: dict[str, Any]) -> Any:
    """Call a user's function while tracing, and report its failure as the node's."""
    try:
        return function(*operands, **attributes)
    except (RuleBroken, Undecided, Error):
        raise
    except Exception as error:
        raise RuleBroken(f"{function.__name__} raised {type(error).__name__}: {error}") from error


def _traced(function: Callable[..., Any]) -> Callable[..., list[Tensor]]:
    def lowering(*operands: Tensor | None, **attributes: Any) -> list[Tensor]:
        returned = _users(function, (None if x is None else Traced(x) for x in operands), attributes)
        results = returned if isinstance(returned, tuple | list) else [returned]
        require(all(isinstance(x, Traced) for x in results), "a traced operator must return tensors", found=returned)
        return [x._tensor for x in results]

    return lowering


def _opaque(function: Callable[..., Any], infer: Callable[..., Any]) -> Callable[..., list[Tensor]]:
    def lowering(*operands: Tensor | None, **attributes: Any) -> list[Tensor]:
        def run(*arrays: Array) -> Any:
            remaining = iter(arrays)
            try:
                return function(*(None if x is None else next(remaining) for x in operands), **attributes)
            except Exception as error:
                raise InvalidModel(f"{function.__name__} raised {type(error).__name__}: {error}") from error

        # Defaults are the function's, so that `infer` need not repeat them.
        arguments = (function.__kwdefaults__ or {}) | attributes
        declared = _users(infer, (None if x is None else TensorSpec(x) for x in operands), arguments)
        pairs = declared if isinstance(declared, list) else [declared]
        require(pairs and all(map(_is_type, pairs)), "infer must return (dtype, shape), or a list", found=declared)
        types = [TensorType(as_dtype(dtype), tuple(shape)) for dtype, shape in pairs]
        return fn.call(run, [x for x in operands if x is not None], types)

    return lowering


def _is_type(pair: object) -> bool:
    if not (isinstance(pair, tuple) and len(pair) == 2 and isinstance(pair[1], tuple | list)):
        return False
    return all(isinstance(dim, int | Expression) and may_be_at_most(0, dim) for dim in pair[1])
