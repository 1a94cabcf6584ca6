"""Plain data as JSON, with its arrays beside it. Only the listed classes can be made from it."""

import json
from collections.abc import Collection, Iterable, Sequence
from dataclasses import fields
from typing import Any

import numpy as np
import xxhash

from nputwin.formats.dtypes import BY_NAME, Array, DType
from nputwin.graph.dims import Atom, Expression, symbol

_LONGEST_NAME = 100


def encode(item: object, classes: Collection[type]) -> tuple[bytes, list[Array]]:
    """It raises TypeError for what is not plain. Each array, atom and expression is written once, and has a number."""
    arrays, numbers, formulas = dict[int, tuple[int, Array]](), dict[object, int](), list[Any]()

    def numbered(key: object, parts: list[Any]) -> int:
        numbers[key] = len(formulas)
        formulas.append(parts)
        return numbers[key]

    def atom(x: Atom) -> int:
        if x.key in numbers:
            return numbers[x.key]
        arguments = [y if isinstance(y, int) else [expression(y)] for y in x.arguments]
        name = x.name if len(x.name) <= _LONGEST_NAME or not arguments else f"{x.function}(...)"
        return numbered(x.key, [name, x.may_be_negative, x.function, arguments])

    def expression(x: Expression) -> int:
        if x in numbers:
            return numbers[x]
        return numbered(x, [[count, *(atom(x.atoms[key]) for key in keys)] for keys, count in x.terms.items()])

    def plain(x: Any) -> dict[str, Any]:
        if isinstance(x, Expression):
            return {"": "formula", "number": expression(x)}
        if isinstance(x, np.ndarray) and not x.dtype.hasobject:
            number, _ = arrays.setdefault(id(x), (len(arrays), x))
            dtype = x.dtype.str if x.dtype.isbuiltin == 1 else f"V{x.itemsize}"
            return {"": "array", "number": number, "dtype": dtype, "shape": x.shape}
        if isinstance(x, DType):
            return {"": "dtype", "name": x.name}
        if isinstance(x, bytes):
            return {"": "bytes", "digits": x.hex()}
        if type(x) not in classes:
            raise TypeError(f"a {type(x).__name__} is not plain data")
        return {"": type(x).__name__} | {field.name: getattr(x, field.name) for field in fields(x)}

    body = json.dumps(item, default=plain)
    text = f"{json.dumps(formulas)}\n{body}".encode()
    return text, [np.ascontiguousarray(x).reshape(-1).view(np.uint8) for _, x in arrays.values()]


def decode(text: bytes, arrays: Sequence[Array], classes: Iterable[type]) -> Any:
    """Tuples come back as lists, and elements of a type that NumPy itself lacks as void bytes."""
    head, _, body = text.partition(b"\n")
    formulas = _formulas(json.loads(head), xxhash.xxh3_64_hexdigest(head))
    makers: dict[str, Any] = {kind.__name__: kind for kind in classes} | {"formula": lambda number: formulas[number]}
    makers["dtype"] = lambda name: BY_NAME[name]
    makers["array"] = lambda number, dtype, shape: arrays[number].view(dtype).reshape(shape)
    makers["bytes"] = lambda digits: bytes.fromhex(digits)
    return json.loads(body, object_hook=lambda parts: makers[parts.pop("")](**parts) if "" in parts else parts)


def _formulas(entries: list[list[Any]], prefix: str) -> list[Any]:
    """They serve only to be evaluated, so a function's key is its number and not its whole text, which may be long."""
    made: list[Any] = []
    for parts in entries:
        if not isinstance(parts[0], str):
            atoms = {made[n].key: made[n] for term in parts for n in term[1:]}
            made.append(Expression({tuple([made[n].key for n in term[1:]]): term[0] for term in parts}, atoms))
        elif parts[-1]:
            arguments = tuple([x if isinstance(x, int) else made[x[0]] for x in parts[-1]])
            made.append(Atom(f"[{prefix}.{len(made)}]", parts[0], parts[1], parts[2], arguments))
        else:
            made += symbol(*parts[:2]).atoms.values()
    return made
