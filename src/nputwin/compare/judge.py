"""Finding the nodes whose results a device got wrong.

Two runs go side by side. The golden one starts from the model's inputs, and gives the accumulated errors. The other
takes up the device's tensor wherever there is one, and gives each node's own error and what rounding explains of it.
"""

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from nputwin.compare import causes
from nputwin.compare.error_map import error_map
from nputwin.compare.error_model.rounding import Arithmetic, Estimate, coarsest
from nputwin.compare.error_model.tolerances import LOSS, Judgement, judge
from nputwin.compare.interpreter import Stepper, Values, as_values, varying_nodes
from nputwin.compare.metrics import measure, range_of
from nputwin.compare.results import Cause, Fault, Result, Row
from nputwin.compare.sources.observations import Observations, numbers_of, without_masks
from nputwin.compare.witness import sound_run
from nputwin.errors import InvalidInput, InvalidModel
from nputwin.formats import dtypes
from nputwin.formats.dtypes import Array, DType
from nputwin.graph.source import SourceNode

_MOST_EXPLAINED = 20
"""Faults whose causes are sought, since that runs their spans again."""
_MOST_FUSED = 8
"""Nodes that one kernel is taken to compute."""
_NEAR = 32
"""An error of fewer tolerances gets a second look."""
_LONG_SPAN, _LUCK = 32, 8
"""After so many nodes, a device is not blamed for up to so many times the error of a sound run that strays too."""


class _Narrower(Exception):
    """The device holds floats in a type with fewer digits than was thought, so the comparison starts again."""


class Comparison:
    """`storage` is the device's float type, if the user gave it. `bits` are those of a quantised model."""

    def __init__(
        self,
        stepper: Stepper,
        inputs: Mapping[str, Any],
        observations: Observations,
        storage: DType | None = None,
        bits: int | None = None,
    ) -> None:
        self.stepper, self._inputs, self._observations = stepper, inputs, observations
        self._is_stated = storage is not None
        self._device = Arithmetic(coarsest(storage or dtypes.float64, *observations.narrowed.values()), bits)
        self._taken: dict[str, tuple[DType, tuple[int, ...]]] = {}
        """The tensors that came from the device, with the types that it held them in."""
        self._rows: list[Row] = []

    def run(self, against: str) -> Result:
        while True:
            try:
                self._walk()
                break
            except _Narrower:
                self._taken, self._rows = {}, []
        stepper, unmatched = self.stepper, self._observations.unmatched
        for name, reason in self._observations.lacking.items():
            node: SourceNode | None = stepper.writers[name]
            assert node is not None
            fault = Fault(0, None, [Cause("unpaired", reason)], [node], [node])
            self._rows.append(
                Row(node.label, node.qualified_type, name, str(stepper.dtypes.get(name)), (), "fault", fault=fault)
            )
        if not any(row.operator and row.verdict != "unchecked" for row in self._rows):
            notes = dict.fromkeys(f"{row.node}: {row.note}" for row in self._rows if row.note)
            lines = [f"{against}: no tensor can be compared with a node's output in {stepper.graph.origin}"]
            raise InvalidInput("\n  ".join([*lines, *list(notes)[:5], *(f"unmatched: {x}" for x in unmatched[:5])]))
        self._narrow_spans()
        graph, bits = stepper.graph, self._device.bits
        result = Result(graph.origin, against, len(stepper.nodes), list(graph.outputs), self._rows, unmatched, bits)
        judged = set(graph.nodes_for(row.tensor for row in self._rows if row.verdict != "unchecked"))
        result.unjudged = [node for node in varying_nodes(graph) if node not in judged]
        result.remarks, result.can_dump_more = self._observations.remarks, not self._observations.is_model
        for row in self._rows:
            row.module = node.module if (node := stepper.writers.get(row.tensor)) else ""
        return result

    def _walk(self) -> None:
        stepper, golden, own = self.stepper, as_values(self._inputs), Values()
        for name, x in self._inputs.items():
            own[name] = self._given(name)
            if name in self._observations.overridden and (seen := self._load(None, name, x)) is not None:
                self._compare(None, name, seen, own, golden[name], self._device)
        for node in stepper.walk(golden, own):
            if stepper.can_run(node, golden):
                golden.update(stepper.run(node, golden))
            found = {name: self._load(node, name, golden[name].value if name in golden else None)
                     for name in node.outputs if name in self._observations}  # fmt: skip
            seen_here = {name: x for name, x in found.items() if x is not None}
            arithmetic = self._arithmetic(node, {name: held for name, (_, held) in seen_here.items()})
            note = self._step(node, own, arithmetic)
            for name, seen in seen_here.items():
                self._compare(node, name, seen, own, golden.get(name), arithmetic, note)
                if name not in golden:
                    golden[name] = Estimate(seen[0])
            if node not in stepper.calls and not seen_here:
                note = f"{note}, and its output was not dumped"
                self._rows.append(Row(node.label, node.qualified_type, node.label, "", (), "unchecked", note=note))

    def _given(self, name: str) -> Estimate:
        x = self._inputs[name]
        return self._device.given(x, self.stepper.dtypes[name]) if isinstance(x, np.ndarray) else Estimate(x)

    def _step(self, node: SourceNode, values: Values, arithmetic: Arithmetic) -> str:
        """Add the node's outputs to `values`, or say why they cannot be had."""
        if node not in self.stepper.calls:
            return "its operator is unknown"
        if not self.stepper.can_run(node, values):
            return "an input can neither be computed nor be found in the dump"
        operands = {name: values[name] for name in node.reads if name in values}
        for name, x in operands.items():
            if x.is_exact and name in self._taken:  # a narrow node rounds what a wide one gave it
                operands[name] = arithmetic.given(x.value, self._taken[name][0])
        try:
            values.update(self.stepper.run(node, operands, arithmetic))
        except InvalidInput as error:
            return f"it cannot run on the device's inputs: {error}"
        return ""

    def _load(self, node: SourceNode | None, name: str, like: Any) -> tuple[Array, DType] | None:
        """The device's tensor and the type that it held it in."""
        stepper = self.stepper
        if isinstance(like, list) or (name in stepper.types and stepper.types[name].containers):
            return None
        declared = stepper.dtypes.get(name)
        expected = declared or (dtypes.float32 if node is None else stepper.guess_dtype(node, dtypes.float32))
        shape = None if like is None else like.shape
        array, held = self._observations.load(name, expected, shape, is_guess=declared is None)
        if declared is None and node is not None:
            declared = stepper.dtypes[name] = stepper.guess_dtype(node, held)
        is_narrower = declared in dtypes.FLOATS and coarsest(declared, held) is not declared
        if is_narrower and coarsest(self._device.storage, held) is not self._device.storage:
            self._device = self._device._replace(storage=held)
            raise _Narrower
        if declared in dtypes.FLOATS:
            wide = np.empty_like(like if shape == array.shape else array, np.float64)  # in the memory order of ours
            wide[...] = array
            return wide, held
        return array, held

    def _arithmetic(self, node: SourceNode, outputs: Mapping[str, DType]) -> Arithmetic:
        """A node whose floats were all dumped is judged in their types. Any other may be as narrow as the narrowest."""
        stepper = self.stepper
        held = {name: self._taken[name][0] for name in node.reads if name in self._taken} | dict(outputs)
        held |= {name: x for name, x in self._observations.narrowed.items() if name in node.reads}
        floats = [
            x for x in (*node.reads, *node.outputs) if x in stepper.writers and stepper.dtypes.get(x) in dtypes.FLOATS
        ]
        if self._is_stated or not all(name in held for name in floats):
            return self._device
        return self._device._replace(storage=coarsest(dtypes.float64, *held.values()))

    def _take(self, name: str, array: Array) -> Estimate:
        dtype, held = self.stepper.dtypes[name], self._taken[name][0]
        if dtype not in dtypes.FLOATS:
            return Estimate(array)
        storage = coarsest(dtype, held, self._device.storage if self._is_stated else None)
        return self._device._replace(storage=storage).observed(array)

    def _compare(
        self,
        node: SourceNode | None,
        name: str,
        seen: tuple[Array, DType],
        own: Values,
        golden: Estimate | None,
        arithmetic: Arithmetic,
        note: str = "",
    ) -> None:
        """Add the tensor's row, and put the device's tensor in place of ours."""
        (array, held), dtype, ours = seen, self.stepper.dtypes[name], own.get(name)
        storage = coarsest(dtype, held, arithmetic.storage) if dtype in dtypes.FLOATS else dtype
        label, operator = (name, "") if node is None else (node.label, node.qualified_type)
        self._rows.append(row := Row(label, operator, name, str(storage), array.shape, "unchecked", note=note))
        if ours is not None and ours.value.shape != array.shape:
            row.verdict, row.fault = "fault", self._misshapen(node, array, ours, dtype, arithmetic)
            return
        self._taken[name] = (held, array.shape)
        own[name] = self._take(name, array)
        if dtype.kind in ("string", "complex"):
            if ours is not None:
                row.verdict = "ok" if np.array_equal(array, ours.value) else "fault"
                wrong = int(np.sum(array != ours.value))
                row.fault = Fault(wrong, None, [], self.span(node), []) if wrong else None
            return
        observed, exact = numbers_of(array, dtype), None
        row.range = range_of(observed)
        if golden is not None and golden.value.shape == array.shape:
            exact = without_masks(numbers_of(golden.value, dtype), observed, storage)
            row.accumulated = measure(observed, exact, storage)
        if ours is None:
            return
        if dtype.is_integer and dtype.bits == 64 and ours.variance is None:  # float64 lacks their last digits
            observed = np.where((array != ours.value) & (observed == ours.value), np.nextafter(observed, 0), observed)
        arithmetic = arithmetic._replace(storage=coarsest(storage, arithmetic.storage))
        span = len(self._behind(node))
        judgement = judge(observed, ours, dtype, arithmetic, span)
        is_near = 1 < judgement.excess < _NEAR and storage is dtypes.float32 and arithmetic.bits is None
        if is_near and (again := self._replay(node, name, arithmetic._replace(follows_sums=True))):
            judgement = min(judgement, judge(observed, again, dtype, arithmetic, span), key=lambda x: x.excess)
        row.own, row.excess = measure(observed, judgement.expected, storage), judgement.excess
        row.verdict = "inconclusive" if judgement.is_loose and span > 1 else "ok"
        if span >= _LONG_SPAN and 1 < judgement.excess < np.inf and dtype in dtypes.FLOATS and arithmetic.bits is None:
            sound = sound_run(self.stepper, nodes := self.span(node), self.sources(nodes), name, arithmetic.storage)
            excess = (
                0 if sound is None or sound.shape != array.shape else judge(sound, ours, dtype, arithmetic, span).excess
            )
            if max(judgement.excess / _LUCK, 0.5) < excess < np.inf:
                row.verdict = "inconclusive"
                return
        self._find_fault(node, row, judgement, exact, storage)

    def _find_fault(
        self, node: SourceNode | None, row: Row, judgement: Judgement, exact: Array | None, storage: DType
    ) -> None:
        """Besides an error beyond the tolerance, there are three kinds of harm that rounding does explain."""
        assert row.own is not None
        observed, expected, dtype = judgement.observed, judgement.expected, self.stepper.dtypes[row.tensor]
        found, wrong = [], judgement.wrong
        is_infinite = row.accumulated is not None and np.isinf(row.accumulated.max_absolute)
        if wrong is None and is_infinite and exact is not None and not any(x.fault for x in self._rows):
            is_new = np.isnan(observed) & ~np.isnan(exact)
            wrong = is_new if is_new.any() else None
        if wrong is None and storage is dtypes.float16 and row.own.relative_l2 > LOSS:
            arithmetic = self._device._replace(storage=storage, underflows=False)
            if (again := self._replay(node, row.tensor, arithmetic)) is not None:
                stricter = judge(observed, again, dtype, arithmetic, len(self._behind(node)))
                lost = stricter.wrong
                if (
                    lost is not None
                    and measure(np.where(lost, observed, expected), expected, storage).relative_l2 > LOSS
                ):
                    judgement, wrong = stricter, lost
                    found = [Cause("underflow", "float16 underflow: values are too small to keep their digits")]
        may_lean = wrong is None and storage in (dtypes.float16, dtypes.bfloat16) and row.own.max_ulps > 0.5
        if may_lean and (directed := causes.directed_rounding(observed, expected, storage)) is not None:
            found, wrong = [directed[0]], directed[1]
        if wrong is None:
            return

        def replay(limit: float) -> Array | None:
            again = self._replay(node, row.tensor, self._device._replace(overflow=limit))
            return None if again is None else numbers_of(again.value, dtype)

        if not found and sum(earlier.fault is not None for earlier in self._rows) < _MOST_EXPLAINED:
            evidence = causes.Evidence(observed, expected, judgement.tolerance(), wrong, storage, replay)
            found = self._other_rounding(node, row.tensor, observed) or causes.explain(evidence)
            if len(self._behind(node)) > _MOST_FUSED:  # there, any small fault stays within its row
                found = [cause for cause in found if cause.kind not in ("one_channel", "bias")]
        row.verdict = "fault"
        row.fault = Fault(
            int(wrong.sum()),
            judgement.worst(wrong),
            found,
            self.span(node),
            [],
            judgement.histogram(),
            error_map(wrong),
        )

    def _other_rounding(self, last: SourceNode | None, name: str, observed: Array) -> list[Cause]:
        """The first of the format's other rules of rounding that gives every one of the device's integers."""
        span = self.span(last)
        for rule in last.variants() if last and self.stepper.dtypes[name].is_integer else ():
            values = self.sources(span)
            with contextlib.suppress(InvalidInput, InvalidModel):
                for node in span:
                    values.update(self.stepper.run(self.stepper.admit(node.variants().get(rule, node)), values))
                if np.array_equal(values[name].value, observed):
                    return [Cause("rounding_mode", f"another rounding: the device rounds {rule}")]
        return []

    def _misshapen(
        self, node: SourceNode | None, array: Array, ours: Estimate, dtype: DType, arithmetic: Arithmetic
    ) -> Fault:
        found = [Cause("shape", f"another shape: {list(array.shape)} in place of {list(ours.value.shape)}")]
        if array.size == ours.value.size and dtype.kind not in ("string", "complex"):
            judgement = judge(numbers_of(array, dtype).reshape(ours.value.shape), ours, dtype, arithmetic)
            found += causes.swapped_axes(judgement.observed, judgement.expected, judgement.tolerance())
        return Fault(array.size, None, found, self.span(node), [])

    def _behind(self, last: SourceNode | None) -> set[SourceNode]:
        """The node, and those before it as far back as the device's tensors."""
        writers, found, pending = self.stepper.writers, set(), [last] if last else []
        while pending:
            if (node := pending.pop()) not in found:
                found.add(node)
                pending += [writers[name] for name in node.reads if name in writers and name not in self._taken]
        return found

    def span(self, last: SourceNode | None) -> list[SourceNode]:
        found = self._behind(last)
        return [node for node in self.stepper.nodes if node in found]

    def _narrow_spans(self) -> None:
        """A node whose floats went into a tensor that is right is unlikely to be at fault."""
        stepper, cleared = self.stepper, set()
        trusted = {row.tensor for row in self._rows if row.verdict == "ok"}
        for node in reversed(stepper.nodes):
            if any(name in trusted and stepper.dtypes.get(name) in dtypes.FLOATS for name in node.outputs):
                cleared.add(node)
                trusted.update(name for name in node.reads if name not in self._taken)
        varying = set(varying_nodes(stepper.graph))
        for row in self._rows:
            if (fault := row.fault) is not None:
                fault.span = [node for node in fault.span if node in varying or node is fault.span[-1]]
                fault.suspects = [node for node in fault.span if node not in cleared or node is fault.span[-1]]

    def sources(self, span: list[SourceNode]) -> Values:
        """What the span reads from outside it, but for constants: the device's tensors, loaded again."""
        written, values = {name for node in span for name in node.outputs}, Values()
        for name in dict.fromkeys(name for node in span for name in node.reads if name not in written):
            if name in self._taken:
                values[name] = self._take(name, self.as_dumped(name))
            elif name in self._inputs:
                values[name] = self._given(name)
        return values

    def as_dumped(self, name: str) -> Array:
        shape = self._taken[name][1] if name in self._taken else None
        return self._observations.load(name, self.stepper.dtypes[name], shape)[0]

    def _replay(self, last: SourceNode | None, name: str, arithmetic: Arithmetic) -> Estimate | None:
        span = self.span(last)
        values = self.sources(span)
        last_reader = {x: node for node in span for x in node.reads}
        for node in span:
            if self._step(node, values, arithmetic):
                return None
            values = {x: value for x, value in values.items() if last_reader.get(x) is not node}
        result = values.get(name)
        return result if result is not None and result.value.shape == self._taken[name][1] else None
