"""Plain data as JSON, with its arrays beside it. Only the listed classes can be made from it."""

import json
from collections.abc import Collection, Iterable, Sequence
from dataclasses import fields
from typing import Any

import numpy as np

from nputwin.formats.dtypes import BY_NAME, Array, DType
from nputwin.graph.dims import Atom, Expression


def encode(item: object, classes: Collection[type]) -> tuple[bytes, list[Array]]:
    """It raises TypeError for what is not plain. An atom or an array is written out once, and has a number."""
    arrays, numbers = dict[int, tuple[int, Array]](), dict[str, int]()

    def atom(x: Atom) -> Any:
        if x.key not in numbers:
            arguments = [y if isinstance(y, int) else plain(y) for y in x.arguments]
            numbers[x.key] = len(numbers)
            return {"": "atom", "parts": [*x[:-1], arguments]}
        return numbers[x.key]

    def plain(x: Any) -> dict[str, Any]:
        if isinstance(x, Expression):
            return {"": "sum", "terms": [[n, *(atom(x.atoms[key]) for key in keys)] for keys, n in x.terms.items()]}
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

    text = json.dumps(item, default=plain).encode()
    return text, [np.ascontiguousarray(x).reshape(-1).view(np.uint8) for _, x in arrays.values()]


def decode(text: bytes, arrays: Sequence[Array], classes: Iterable[type]) -> Any:
    """Tuples come back as lists, and elements of a type that NumPy itself lacks as void bytes."""
    atoms: list[Atom] = []

    def atom(parts: list[Any]) -> int:
        atoms.append(Atom(*parts[:-1], tuple(parts[-1])))  # type: ignore[call-arg]
        return len(atoms) - 1

    def sum_(terms: list[list[int]]) -> Expression:
        used = {atoms[n].key: atoms[n] for term in terms for n in term[1:]}
        return Expression({tuple(atoms[n].key for n in factors): count for count, *factors in terms}, used)

    makers: dict[str, Any] = {kind.__name__: kind for kind in classes} | {"atom": atom, "sum": sum_}
    makers["dtype"] = lambda name: BY_NAME[name]
    makers["array"] = lambda number, dtype, shape: arrays[number].view(dtype).reshape(shape)
    makers["bytes"] = lambda digits: bytes.fromhex(digits)
    return json.loads(text, object_hook=lambda parts: makers[parts.pop("")](**parts) if "" in parts else parts)
