"""Plain data as JSON, with its arrays beside it. Only the listed classes can be made from it."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import is_dataclass
from typing import Any

import numpy as np

from nputwin.formats.dtypes import BY_NAME, Array, DType
from nputwin.graph.dims import Atom, Expression


def encode(item: object) -> tuple[bytes, list[Array]]:
    """An atom is written out where it is first met, and by its number from then on."""
    arrays, numbers = list[Array](), dict[str, int]()

    def atom(x: Atom) -> Any:
        if x.key not in numbers:
            arguments = [y if isinstance(y, int) else plain(y) for y in x.arguments]
            numbers[x.key] = len(numbers)
            return {"": "atom", "parts": [*x[:-1], arguments]}
        return numbers[x.key]

    def plain(x: Any) -> dict[str, Any]:
        if isinstance(x, Expression):
            return {"": "sum", "terms": [[n, *(atom(x.atoms[key]) for key in keys)] for keys, n in x.terms.items()]}
        if isinstance(x, np.ndarray):
            arrays.append(np.ascontiguousarray(x).reshape(-1).view(np.uint8))
            return {"": "array", "number": len(arrays) - 1, "is_table": x.dtype == np.int64}
        assert isinstance(x, DType) or is_dataclass(x), x
        return {"": "dtype", "name": x.name} if isinstance(x, DType) else {"": type(x).__name__, **vars(x)}

    return json.dumps(item, default=plain).encode(), arrays


def decode(text: bytes, arrays: Sequence[Array], classes: Iterable[type]) -> Any:
    """Tuples come back as lists, and arrays as vectors of bytes, or of int64 if they were such."""
    atoms: list[Atom] = []

    def atom(parts: list[Any]) -> int:
        atoms.append(Atom(*parts[:-1], tuple(parts[-1])))  # type: ignore[call-arg]
        return len(atoms) - 1

    def sum_(terms: list[list[int]]) -> Expression:
        used = {atoms[n].key: atoms[n] for term in terms for n in term[1:]}
        return Expression({tuple(atoms[n].key for n in factors): count for count, *factors in terms}, used)

    makers: dict[str, Any] = {kind.__name__: kind for kind in classes} | {"atom": atom, "sum": sum_}
    makers["dtype"] = lambda name: BY_NAME[name]
    makers["array"] = lambda number, is_table: arrays[number].view(np.int64) if is_table else arrays[number]
    return json.loads(text, object_hook=lambda fields: makers[fields.pop("")](**fields) if "" in fields else fields)
