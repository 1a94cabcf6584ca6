"""A dialect operator: one function whose signature is its schema and whose body is its lowering.

Positional parameters are inputs: optional with a default of None, variadic with `*`. Keyword-only parameters are
attributes, checked against their annotations. One annotated `SourceNode` receives the node itself.

A lowering may return a `Subgraph` instead of tensors: the node then stands for that graph, whose inputs take the
node's last inputs.
"""

import inspect
import pkgutil
import types
import typing
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from importlib import import_module
from typing import Any, NamedTuple, TypeVar

import numpy as np

from nputwin.errors import InvalidModel
from nputwin.formats.dtypes import DType
from nputwin.graph.core import Value
from nputwin.graph.source import SourceGraph, SourceNode
from nputwin.graph.types import PartialType

Function = TypeVar("Function", bound=Callable[..., Any])


def import_definitions(package: str, path: Sequence[str]) -> None:
    """Import every module of a dialect's package, which registers its operators."""
    for module in pkgutil.walk_packages(path, f"{package}."):
        import_module(module.name)


TypeRule = Callable[..., Sequence[PartialType]]


class Call(NamedTuple):
    """A node with its definition and its checked attributes."""

    node: SourceNode
    operator: "Operator"
    attributes: dict[str, Any]


@dataclass(eq=False)
class Subgraph:
    """A graph attribute with its nodes bound. It is called on whatever its caller has: tensors, arrays or types."""

    graph: SourceGraph
    calls: list[Call]
    constants: dict[str, Value]
    evaluate: Callable[[Sequence[Any]], list[Any]] | None = None
    inputs: Sequence[PartialType] = ()
    outputs: Sequence[PartialType] = ()
    """With `inputs`, what the type rule's last call found."""
    check_as_declared: Callable[[], object] | None = None
    """For a type rule: raises `InvalidModel` if the graph does not suit the types that it declares for its inputs."""

    def __call__(self, *arguments: Any) -> list[Any]:
        assert self.evaluate is not None
        return self.evaluate(arguments)


@dataclass(eq=False)
class Dialect:
    """A family of operators, and the rules that they share."""

    name: str
    domains: tuple[str, ...]
    empty_is_absent: bool = False
    """Whether a constant with no elements stands for an absent optional input."""
    integer_as_float: bool = False
    """Whether an integer is taken for a float attribute. A lenient operator ignores it all the same."""
    operators: dict[str, list["Operator"]] = field(default_factory=dict)

    def operator(
        self,
        *op_types: str,
        since: int = 1,
        outputs: Sequence[str] | None = ("y",),
        lenient: bool = False,
        eager: bool = False,
        infer: TypeRule | None = None,
        as_loop: Callable[..., Any] | None = None,
    ) -> Callable[[Function], Function]:
        """Define the meaning of these names from version `since` on. The other arguments are `Operator`'s."""

        def register(function: Function) -> Function:
            for op_type in op_types:
                versions = self.operators.setdefault(op_type, [])
                versions.append(Operator(self, op_type, function, since, outputs, lenient, eager, infer, as_loop))
                versions.sort(key=lambda operator: operator.since)
            return function

        return register

    def find(self, node: SourceNode) -> "Operator | None":
        for operator in reversed(self.operators.get(node.op_type, ()) if node.domain in self.domains else ()):
            if operator.since <= node.version:
                return operator
        return None

    def check_node(self, node: SourceNode) -> None:
        """Raise `InvalidModel` if the node breaks a rule that its operator's signature does not state."""

    def check_dtypes(self, node: SourceNode, inputs: Sequence[DType | None]) -> Sequence[DType | None]:
        """Raise `RuleBroken` for element types that the dialect forbids, and return those of the outputs it knows."""
        return [None] * len(node.outputs)


@dataclass(eq=False)
class Operator:
    dialect: Dialect
    op_type: str
    function: Callable[..., Any]
    since: int = 1
    outputs: Sequence[str] | None = None
    """Their names; a node may leave out the last ones. None allows any number."""
    lenient: bool = False
    """Whether an unknown or mistyped attribute is ignored with a warning, as the vendor's parser ignores it."""
    eager: bool = False
    """Whether the function takes and returns NumPy arrays, because its outputs' shapes depend on their data."""
    infer: TypeRule | None = None
    """The outputs' types where no lowering gives them, from the function's arguments with types for its inputs.

    Only an operator that has this rule takes sequences and optionals, and it is then called as an eager one is.
    """
    as_loop: Callable[..., Any] | None = None
    """An eager operator's lowering, for an engine that keeps loops in its plan. It may raise `Undecided`."""

    @cached_property
    def _sound_forms(self) -> set[tuple[int, ...]]:
        """Which inputs were present, and how many outputs, in nodes that passed."""
        return set()

    @cached_property
    def _takes_any_attribute(self) -> bool:
        return any(p.kind is p.VAR_KEYWORD for p in self._parameters)

    @cached_property
    def _parameters(self) -> list[inspect.Parameter]:
        return list(inspect.signature(self.function, eval_str=True).parameters.values())

    @cached_property
    def inputs(self) -> list[inspect.Parameter]:
        return [p for p in self._parameters if p.kind not in (p.KEYWORD_ONLY, p.VAR_KEYWORD)]

    @cached_property
    def attributes(self) -> dict[str, inspect.Parameter]:
        return {p.name: p for p in self._parameters if p.kind is p.KEYWORD_ONLY}

    @property
    def attribute_names(self) -> list[str]:
        return [name for name, parameter in self.attributes.items() if parameter.annotation is not SourceNode]

    def is_optional(self, position: int) -> bool:
        return position < len(self.inputs) and self.inputs[position].default is not inspect.Parameter.empty

    def takes_as_float(self, name: str, value: object) -> bool:
        """Whether this is an integer that stands for the float attribute `name`."""
        is_float = name in self.attributes and self.attributes[name].annotation in (float, float | None)
        return is_float and isinstance(value, int) and self.dialect.integer_as_float and not self.lenient

    def ignores(self, node: SourceNode) -> bool:
        """Whether binding the node warns of an attribute."""
        return self.lenient and not all(
            name in self.attributes and _conforms(value, self.attributes[name].annotation)
            for name, value in node.attributes.items()
        )

    def bind(self, node: SourceNode) -> dict[str, Any]:
        """Check the node's operand counts and attributes, and return the function's keyword arguments."""
        self.dialect.check_node(node)
        if (form := (*map(bool, node.inputs), len(node.outputs))) not in self._sound_forms:
            self._check_counts(node)
            self._sound_forms.add(form)
        arguments: dict[str, Any] = {}
        for name, value in node.attributes.items():
            parameter = self.attributes.get(name)
            if parameter is None:
                problem = "" if self._takes_any_attribute else f"has no attribute {name!r}"
            elif _conforms(value, parameter.annotation):
                problem, value = "", bool(value) if parameter.annotation is bool else value
            elif self.takes_as_float(name, value):
                problem, value = "", float(value)
            else:
                expected = inspect.formatannotation(parameter.annotation)
                problem = f"attribute {name!r} must be {expected}, not the {type(value).__name__} {value!r:.60}"
            if not problem:
                arguments[name] = value
            elif self.lenient and not isinstance(value, SourceGraph):  # a graph is bound and typed in any case
                warnings.warn(f"{node}: {problem}, so it is ignored", stacklevel=2)
            else:
                raise InvalidModel(problem)
        for name, parameter in self.attributes.items():
            if parameter.annotation is SourceNode:
                arguments[name] = node
            elif name not in arguments and parameter.default is parameter.empty:
                raise InvalidModel(f"attribute {name!r} is required")
        return arguments

    def _check_counts(self, node: SourceNode) -> None:
        variadic = any(p.kind is p.VAR_POSITIONAL for p in self.inputs)
        if not variadic and any(node.inputs[len(self.inputs) :]):
            names = ", ".join(p.name for p in self.inputs)
            raise InvalidModel(f"has {len(node.inputs)} inputs, but takes at most {len(self.inputs)} ({names})")
        for position, parameter in enumerate(self.inputs):
            given = node.inputs[position:]
            may_lack = type(None) in typing.get_args(parameter.annotation)
            present = may_lack or all(given) if parameter.kind is parameter.VAR_POSITIONAL else any(given[:1])
            if not present and not self.is_optional(position):
                raise InvalidModel(f"input {position} ({parameter.name}) is required")
        if self.outputs is not None and len(node.outputs) > len(self.outputs):
            names = ", ".join(self.outputs)
            raise InvalidModel(f"has {len(node.outputs)} outputs, but gives at most {len(self.outputs)} ({names})")


def _conforms(value: object, annotation: Any) -> bool:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (types.UnionType, typing.Union):
        return any(_conforms(value, option) for option in arguments)
    if origin in (list, tuple, Sequence):
        return isinstance(value, list | tuple) and all(_conforms(entry, arguments[0]) for entry in value if arguments)
    if annotation is Subgraph or isinstance(value, SourceGraph):
        return annotation is Subgraph and isinstance(value, SourceGraph)
    if annotation in (int, bool):
        return isinstance(value, int)
    plain = origin or annotation
    return isinstance(value, plain) if plain in (float, str, bytes, np.ndarray, type(None), DType) else True
