"""The nodes of a MindSpore Lite model that NNRt's builders would refuse, and that so fall back to the CPU."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from nputwin.dialects.mindspore.primitives import FUSED, NNRT
from nputwin.dialects.nnrt.operations import Operation
from nputwin.dialects.nnrt.tensors import Declared, reads_of
from nputwin.errors import InvalidInput
from nputwin.graph.source import SourceGraph, SourceNode
from nputwin.graph.types import PartialType
from nputwin.nnrt.enums import NNRtError, refusal, require
from nputwin.nnrt.validation import require_counts, require_own_rules, require_within_limit


def _spelt(name: str) -> str:
    return name.removesuffix("Fusion").replace("_", "").upper()


_BY_NAME = {_spelt(name): operation for name, operation in NNRT.items()}
_OTHER_NAMES = {"FUSEDBATCHNORM": "BATCHNORM", "HSIGMOID": "HARDSIGMOID", "LINEAR": "RESIZEBILINEAR"}
_CHOSEN_BY = {"Activation": "activation_type", "ReduceFusion": "mode", "Resize": "method"}
"""These primitives stand for several operations."""
_WRITTEN_OTHERWISE = ("Abs", "BatchNorm", "LeakyRelu")
"""The builders of these names write an Activation or a FusedBatchNorm."""


class Fallback(NamedTuple):
    node: str
    operator: str
    limit: str


def fallbacks(graph: SourceGraph, types: Mapping[str, PartialType]) -> tuple[list[Fallback], int]:
    """With the number of nodes that could not be checked, because only a run can tell an operand's rank."""
    if other := next((node for node in graph.nodes if node.domain != "mindspore"), None):
        problem = f"--target nnrt checks a MindSpore Lite model, but this has {other.qualified_type}"
        raise InvalidInput(f"{problem}; convert it to .ms with MindSpore Lite's converter")._at(graph.origin)
    found, unchecked = [], 0
    for node in graph.nodes:
        operands = [types.get(name, PartialType()) for name in node.inputs]
        try:
            operation = _operation(node)
            _check_parameters(operation, node)
            if any(x.shape is None for x in operands):
                unchecked += 1
            else:
                _check_operands(operation, node, operands)
        except NNRtError as error:
            rule = " ".join(str(error).removeprefix(f"{error.code.name}: ").split())
            found.append(Fallback(node.label, node.op_type, rule))
    return found, unchecked


def _operation(node: SourceNode) -> Operation:
    keyword = _CHOSEN_BY.get(node.op_type)
    name = _spelt(node.attributes[keyword] if keyword else node.op_type)
    if node.op_type in _WRITTEN_OTHERWISE or (operation := _BY_NAME.get(_OTHER_NAMES.get(name, name))) is None:
        detail = f" with {keyword} {node.attributes[keyword]}" if keyword else ""
        raise refusal("INVALID_PARAMETER", f"no builder writes {node.op_type}{detail}")
    return operation


def _check_parameters(operation: Operation, node: SourceNode) -> None:
    require_counts(operation, len(node.inputs), len(node.outputs))
    if node.op_type != "Activation" and (fused := node.attributes.get(FUSED.keyword)):
        require(fused in FUSED.choices, f"{operation.name} can fuse only RELU or RELU6, not {fused}")
    is_quantised = any(x.quantisation for x in reads_of(node))
    require(not (operation.name == "GELU" and is_quantised), "GELU takes no quantised input")


def _check_operands(operation: Operation, node: SourceNode, operands: Sequence[PartialType]) -> None:
    inputs = [Declared(x.dtype, tuple(n if isinstance(n, int) else -1 for n in x.shape or ())) for x in operands]
    for tensor in inputs:
        require(0 not in (tensor.shape or ()), f"a tensor cannot be empty, as {tensor.type} is")
        require_within_limit(tensor.dtype, tensor.shape or ())
    if operation.name not in ("CAST", "FULL_CONNECTION"):  # their rules concern how a caller spells a parameter
        require_own_rules(operation, inputs, node.attributes)
