"""Which nodes of a float32 model break when a device holds every float in 16 bits."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from nputwin.compare.error_model.rounding import Estimate, limits_of, rounded
from nputwin.compare.error_model.tolerances import LOSS
from nputwin.compare.interpreter import Stepper, Values, as_values
from nputwin.compare.metrics import Metrics, measure, range_of
from nputwin.compare.results import Cause, Fault, OutputError, Prediction, Row
from nputwin.compare.sources.observations import MASK, numbers_of, without_masks
from nputwin.dialects import registry
from nputwin.errors import InvalidInput, Unsupported
from nputwin.formats import dtypes
from nputwin.formats.dtypes import Array, DType
from nputwin.formats.precision import Precision
from nputwin.graph.source import SourceNode


class _Device:
    """Rounds what each node reads and writes. Within a node it is exact, as a float32 accumulator nearly is."""

    def __init__(self, stepper: Stepper, storage: DType, saturate: bool) -> None:
        self.stepper, self.storage, self.saturate = stepper, storage, saturate

    def floats(self, names: Collection[str], values: Values) -> dict[str, Array]:
        constants = self.stepper.graph.constants
        found = {name: values[name].value if name in values else constants.get(name) for name in names}
        wide = (name for name in found if self.stepper.dtypes.get(name) is dtypes.float32)
        return {name: x for name in wide if isinstance(x := found[name], np.ndarray)}

    def _stored(self, names: Collection[str], values: Values) -> Values:
        floats = self.floats(names, values).items()
        return {name: Estimate(rounded(x, self.storage, self.saturate)) for name, x in floats}

    def run(self, node: SourceNode, values: Values, is_wide: bool = False) -> Values:
        """Nothing, if rounding has left the node without valid inputs."""
        if not self.stepper.can_run(node, values):
            return {}
        try:
            if node.subgraphs and not is_wide:
                return self.stepper.run_as(node, values, Precision(self.storage, self.saturate))
            outputs = self.stepper.run(node, values if is_wide else values | self._stored(node.reads, values))
        except InvalidInput:
            return {}
        return outputs if is_wide else outputs | self._stored(node.outputs, outputs)

    def error(self, name: str, values: Values, golden: Values) -> Metrics | None:
        dtype, exact = self.stepper.dtypes[name], golden[name].value
        if name not in values or values[name].value.shape != exact.shape:
            return None
        held = self.storage if dtype is dtypes.float32 else dtype
        found = numbers_of(values[name].value, dtype)
        return measure(found, without_masks(numbers_of(exact, dtype), found, held), held)

    def measurable(self, node: SourceNode, golden: Values) -> Iterator[str]:
        for name in filter(None, node.outputs):
            if isinstance(golden[name].value, np.ndarray) and self.stepper.dtypes[name].kind not in (
                "string",
                "complex",
            ):
                yield name

    def cause(self, node: SourceNode, name: str, golden: Values, own: Metrics | None) -> Cause | None:
        """Why the node breaks, if it does."""
        _, normal, largest = limits_of(self.storage)
        is_lost = own is None or own.relative_l2 > LOSS
        tensors = self.floats([*node.reads, name] if is_lost else [name], golden)
        counted = {x: np.isfinite(array) & (is_lost | (array > MASK)) for x, array in tensors.items()}
        sizes = {x: float(np.max(abs(array), where=counted[x], initial=0)) for x, array in tensors.items()}
        for tensor, size in sizes.items():
            if not np.isfinite(rounded(np.array(size), self.storage)):
                kind = "saturation" if self.saturate else "overflow"
                return Cause(kind, f"{self.storage} {kind}: {tensor!r} reaches {size:.6g}, beyond {largest:.6g}")
        if not is_lost:
            return None
        if node.subgraphs and own is not None and not np.isfinite(own.relative_l2):
            return Cause("overflow", f"{self.storage} overflow inside its graphs")
        for tensor, array in tensors.items():
            tiny = array[(abs(array) < normal) & (array != 0)]
            if tiny.size and np.mean(abs(rounded(tiny, self.storage) / tiny - 1)) > LOSS:
                least = abs(tiny).min()
                return Cause("underflow", f"{self.storage} underflow: {tensor!r} has values as small as {least:.3g}")
        loss = "changes the output's shape or an index" if own is None else f"changes it by {own.relative_l2:.0%}"
        return Cause("lost_digits", f"{self.storage} has too few digits: rounding the inputs {loss}")


def predict(stepper: Stepper, inputs: Mapping[str, Any], storage: DType, saturate: bool) -> Prediction:
    """Each node is tried on the golden run's inputs, so that one which breaks hides none after it."""
    graph, device = stepper.graph, _Device(stepper, storage, saturate)
    if missing := registry.unregistered(stepper.nodes):
        raise Unsupported("\n  ".join(missing))._at(graph.origin)
    label = f"{storage}, {'saturating' if saturate else 'overflowing to infinity'}"
    result, outputs = Prediction(graph.origin, label, len(stepper.nodes), list(graph.outputs), []), {}
    golden, narrow, kept = (as_values(inputs) for _ in range(3))
    for node in stepper.walk(golden, narrow, kept):
        golden.update(stepper.run(node, golden))
        alone = device.run(node, golden)
        narrow.update(device.run(node, narrow))
        rows = []
        for name in device.measurable(node, golden):
            own, dtype = device.error(name, alone, golden), stepper.dtypes[name]
            cause, shape = device.cause(node, name, golden, own), golden[name].value.shape
            row = Row(
                node.label, node.qualified_type, name, str(storage if dtype is dtypes.float32 else dtype), shape, "ok"
            )
            row.module, row.range = node.module, range_of(numbers_of(golden[name].value, dtype))
            row.own, row.accumulated = own, device.error(name, narrow, golden)
            if cause is not None:
                row.verdict, row.fault = "fault", Fault(0, None, [cause], [node], [node])
            rows.append(row)
        if breaks := any(row.fault for row in rows):
            result.keep_dtype.append(node)
        if result.keep_dtype:
            kept.update(device.run(node, kept, is_wide=breaks))
        else:
            kept.update({name: narrow[name] for name in node.outputs if name in narrow})
        for row in rows:
            if row.tensor in graph.outputs:
                outputs[row.tensor] = OutputError(row.tensor, row.accumulated, device.error(row.tensor, kept, golden))
        result.rows += rows
    if not any(row.precision == str(storage) and stepper.dtypes[row.tensor] is dtypes.float32 for row in result.rows):
        raise InvalidInput(f"{graph.origin}: no node gives float32, so running as {storage} changes nothing")
    result.output_errors = [outputs[name] for name in graph.outputs if name in outputs]
    return result


def keep_dtype_list(nodes: Sequence[SourceNode], model: str) -> str:
    """The file that ATC's --keep_dtype reads: an operator's name on each line, which it trims."""
    for node in nodes:
        name = node.atc_name
        if not name or name != name.strip() or not name.isprintable() or "OpType::" in name:
            raise InvalidInput(f"{model}: {node}: ATC's list cannot name it; give the node a plain name")
    return "".join(f"{node.atc_name}\n" for node in nodes)
