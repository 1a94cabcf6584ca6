"""A function of `nputwin.npu` as PyTorch sees it: its parameters' kinds, and its schema."""

import inspect
import itertools
import string
import types
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Union, get_args, get_origin

_KINDS = {
    Any: "Tensor", bool: "bool", float: "float", int: "int", str: "str", list[Any]: "Tensor[]", Sequence[int]: "int[]",
    Sequence[bool]: "bool[]", Sequence[float]: "float[]",
}  # fmt: skip


def kind_of(annotation: Any) -> str:
    """The type in a schema, without its `?`."""
    if get_origin(annotation) is Annotated:
        return get_args(annotation)[1]
    if get_origin(annotation) in (types.UnionType, Union):
        return kind_of(get_args(annotation)[0])
    return _KINDS[annotation]


def _spelled(default: Any) -> str:
    return repr(list(default)) if isinstance(default, tuple) else repr(default)


def _results(annotation: Any) -> str:
    if annotation is None:
        return "()"
    if get_origin(annotation) is not tuple:
        return kind_of(annotation)
    parts = get_args(annotation)
    return "Tensor[]" if ... in parts else f"({', '.join(map(kind_of, parts))})"


def schema_of(name: str, function: Callable[..., Any]) -> str:
    """Any tensor may be None here, so that the function itself says which ones it needs."""
    signature, sets = inspect.signature(function), iter(string.ascii_lowercase)
    groups = itertools.groupby(
        signature.parameters.values(), lambda parameter: parameter.kind is parameter.KEYWORD_ONLY
    )
    parts = []
    for is_keyword_only, parameters in groups:
        parts += ["*"] * is_keyword_only
        for parameter in parameters:
            kind = kind_of(parameter.annotation)
            if "(a!)" in kind:
                kind = kind.replace("(a!)", f"({next(sets)}!)")
            is_optional = parameter.default is None or kind == "Tensor" or type(None) in get_args(parameter.annotation)
            default = "" if parameter.default is parameter.empty else f"={_spelled(parameter.default)}"
            parts.append(f"{kind}{'?' * is_optional} {parameter.name}{default}")
    return f"{name}({', '.join(parts)}) -> {_results(signature.return_annotation)}"
