"""Finding the model's value that a dump's name stands for."""

import re
from collections.abc import Callable, Iterable
from urllib.parse import unquote

from nputwin.compare.sources.dumps.stored import Read, Stored
from nputwin.formats.dtypes import DType
from nputwin.graph.source import SourceGraph, SourceNode


def as_on_device(name: str) -> str:
    """As an operator's name appears in the name of its dump file."""
    return re.sub(r"[./\\ ]", "_", name)


def _msprobe_name(node: SourceNode) -> str:
    """Unlike ATC, msprobe's golden run counts the named nodes too."""
    return node.name or (f"{node.op_type}_{node.ordinals[1]}" if node.ordinals else node.label)


def _flattened(name: str) -> str:
    """As a script that saves tensors is likely to make a file's name."""
    return re.sub(r"[^\w-]", "_", name)


def unique_by(spell: Callable[[str], str], names: Iterable[str]) -> dict[str, str | None]:
    """Each name under its spelling, or None where several names share one."""
    found: dict[str, str | None] = {}
    for name in names:
        spelling = spell(name)
        found[spelling] = name if found.get(spelling, name) == name else None
    return found


class Names:
    def __init__(self, graph: SourceGraph) -> None:
        self.graph = graph
        written = (name for node in graph.nodes for name in node.outputs if name)
        self.values = dict.fromkeys([*graph.inputs, *graph.constants, *written])
        self.storage: DType | None = None
        """The device's float type, if the user gave it."""
        # To ATC an input is an operator too. ONNX lets nodes share a name, which then tells nothing.
        self._outputs: dict[str, tuple[str, ...]] = {}
        for node in graph.nodes:
            name = node.atc_name or node.label
            self._outputs[name] = () if name in self._outputs else node.outputs
        self._outputs = {node.label: node.outputs for node in graph.nodes if not node.name} | self._outputs
        golden = {_msprobe_name(node): node for node in graph.nodes}
        self._golden = {key: golden[name] for key, name in unique_by(as_on_device, golden).items() if name}
        self._outputs = {name: (name,) for name in graph.inputs} | self._outputs
        self._flattened = unique_by(_flattened, self.values)
        self._on_device = unique_by(as_on_device, self._outputs)

    def outputs(self, operator: str) -> tuple[str, ...]:
        """Of the node with this name, as the model or a device's file spells it."""
        return self._outputs.get(operator) or self._outputs.get(self._on_device.get(operator) or "", ())

    def output(self, operator: str, index: int) -> str | None:
        outputs = self.outputs(operator)
        return outputs[index] or None if 0 <= index < len(outputs) else None

    def in_golden_run(self, operator: str, index: int) -> tuple[str | None, bool]:
        """The value in msprobe's file `OPERATOR.INDEX`, and whether that is a copy which it saved as a node's input."""
        key = as_on_device(operator)
        if (node := self._golden.get(key)) is not None and not node.name:
            return "".join(node.outputs[index : index + 1]) or None, False
        if node is None and key.startswith("input_") and (node := self._golden.get(key.removeprefix("input_"))):
            return "".join(node.inputs[index : index + 1]) or None, True
        return self.output(operator, index), False

    def keyed(self, label: str, key: str, read: Read) -> Stored:
        """A tensor under a value's name: exact, percent-encoded, or with underscores for its punctuation."""
        for rank, value in enumerate((key, unquote(key), self._flattened.get(_flattened(key)))):
            if value in self.values:
                return Stored(label, value, read, rank=(0, rank))
        return Stored(label, None, read)
