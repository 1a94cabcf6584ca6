"""Patterns over core graphs. A match gives each name in the pattern a tensor, or an attribute's value."""

import typing
from collections.abc import Callable, Collection
from typing import Protocol

from nputwin.formats.dtypes import DType
from nputwin.graph.core import Node, Value
from nputwin.lang.tensor import Tensor

Captures = dict[str, typing.Any]


class Pattern(Protocol):
    def match(self, value: Value, captures: Captures) -> bool: ...


def _as_collection(item: typing.Any) -> Collection[typing.Any]:
    return item if isinstance(item, list | set | frozenset | dict) else (item,)


class Any:
    """Any value, or any of these element types. In an attribute's place it captures the attribute."""

    def __init__(self, name: str = "", dtype: DType | Collection[DType] | None = None) -> None:
        self.name, self._dtypes = name, (dtype,) if isinstance(dtype, DType) else dtype

    def match(self, value: Value, captures: Captures) -> bool:
        if self._dtypes is not None and value.dtype not in self._dtypes:
            return False
        if self.name:
            captures[self.name] = Tensor(value)
        return True


class Op(Any):
    """The result of a core operator, or of one in a list. Operands that are left out match anything.

    An attribute must equal the value given for it, or be in the list given. `where` is a further test of the node,
    which is cheaper than a call of the rule.
    """

    def __init__(
        self,
        op: str | list[str],
        *operands: Pattern,
        name: str = "",
        dtype: DType | Collection[DType] | None = None,
        where: Callable[[Node], object] | None = None,
        **attributes: object,
    ) -> None:
        super().__init__(name, dtype)
        self.ops, self._operands, self._where = frozenset(_as_collection(op)), operands, where
        self._attributes = [(key, x if isinstance(x, Any) else _as_collection(x)) for key, x in attributes.items()]

    def match(self, value: Value, captures: Captures) -> bool:
        node = value.producer
        return node is not None and node.op in self.ops and self.match_result(node, value, captures)

    def match_result(self, node: Node, value: Value, captures: Captures) -> bool:
        """For a value whose producer is known to be one of `ops`."""
        if self._dtypes is not None and value.dtype not in self._dtypes:
            return False
        if self._where is not None and not self._where(node):
            return False
        if self._operands:
            for pattern, operand in zip(self._operands, node.inputs, strict=False):
                if not pattern.match(operand, captures):
                    return False
        for name, wanted in self._attributes:
            if isinstance(wanted, Any):
                captures[wanted.name] = node.attributes[name]
            elif node.attributes.get(name) not in wanted:
                return False
        if self.name:
            captures[self.name] = Tensor(value)
        return True


class Either:
    """The first of these that matches."""

    def __init__(self, *patterns: Pattern) -> None:
        self._patterns = patterns

    def match(self, value: Value, captures: Captures) -> bool:
        for pattern in self._patterns:
            if pattern.match(value, found := Captures()):
                captures.update(found)
                return True
        return False
