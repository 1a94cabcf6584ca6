"""An image, loaded once, bound to each shape by arithmetic, and run as native calls."""

import itertools
import math
from collections.abc import Sequence
from ctypes import c_int64
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nputwin.errors import Error
from nputwin.formats.dtypes import Array
from nputwin.graph.bindings import Bindings, Formulas
from nputwin.graph.core import Node
from nputwin.graph.limits import require_memory
from nputwin.graph.types import TensorType
from nputwin.jit.compiler import load
from nputwin.jit.pool import Stretch, shared_pool
from nputwin.jit.scheduler import Job, Step
from nputwin.runtime.cpu.advance import ENDED
from nputwin.runtime.cpu.arenas import Results, Workspace, Workspaces
from nputwin.runtime.cpu.image import HostStep, Image, View
from nputwin.runtime.cpu.loops import run_loop
from nputwin.runtime.engine import StepSummary
from nputwin.runtime.tables import Table, slot_starts

_WORTH_A_THREAD = 100_000
"""Rough cycles of work below which waking another thread costs more than it saves."""


class NeedsGraph(Error):
    """An image alone cannot say which node found an input to be wrong."""


@dataclass
class Memory:
    """What a session's plans share."""

    threads: int
    workspaces: Workspaces = field(default_factory=Workspaces)
    results: Results = field(default_factory=Results)


class LoadedPlan:
    def __init__(self, image: Image, memory: Memory, bodies: "dict[int, LoadedPlan] | None" = None) -> None:
        self.image, self.memory, self.constants = image, memory, dict(image.constants)
        self.words = Table([*image.words, *(load(key, code.tobytes()) for key, code in image.codes)])
        self.bases = np.zeros(image.buffers, np.int64)
        self.bases[list(self.constants)] = [x.ctypes.data for x in self.constants.values()]
        self.in_arena, self.slots = np.array(image.slots, np.intp).reshape(-1, 2).T
        self.output_types = list(dict.fromkeys((x.dtype, tuple(x.shape)) for x in image.outputs))
        self.outputs = [self.output_types.index((x.dtype, tuple(x.shape))) for x in image.outputs]
        self.sizes = Formulas([*image.scratch_sizes, *itertools.chain(*image.slot_sizes)])
        hosted = (step for step in image.steps if isinstance(step, HostStep))
        self.bodies = bodies or {step.number: LoadedPlan(step.body, memory) for step in hosted if step.body}

    def bind(self, bindings: Bindings) -> "BoundPlan":
        return BoundPlan(self, bindings)

    def error(self, fault: int, found: int, bindings: Bindings) -> Error:
        return NeedsGraph()

    def evaluate(self, step: HostStep, operands: list[Array], bindings: Bindings) -> list[Array]:
        from nputwin.ops.core import evaluate  # most images have no such step

        attributes = {name: _with_tuples(item) for name, item in step.attributes.items()}
        node = Node(step.op, (), attributes, None, [TensorType(x.dtype, tuple(x.shape)) for x in step.results])
        try:
            return evaluate(node, operands, bindings)
        except Error:
            raise NeedsGraph from None

    def summaries(self, bindings: Bindings) -> list[StepSummary]:
        raise NeedsGraph


def _with_tuples(item: Any) -> Any:
    return tuple(map(_with_tuples, item)) if isinstance(item, list) else item


def _in_lines(size_bytes: int) -> int:
    return (size_bytes + 63) // 64 * 64


class BoundPlan:
    def __init__(self, loaded: LoadedPlan, bindings: Bindings) -> None:
        self._loaded, self._bindings, image, memory = loaded, bindings, loaded.image, loaded.memory
        self._workspaces, self._token = memory.workspaces, object()  # an idle workspace must not hold the plan
        types = [(bindings.shape(shape), dtype.numpy) for dtype, shape in loaded.output_types]
        sizes = [math.prod(shape) * dtype.itemsize for shape, dtype in types]
        makers = [(*type_, memory.results.maker(size)) for type_, size in zip(types, sizes, strict=True)]
        self._outputs, numbers = [makers[n] for n in loaded.outputs], iter(loaded.sizes(bindings))
        self._scratch_start = _in_lines(8 * (Job.WORDS + 2 * image.buffers))
        self._scratch_bytes = _in_lines(max([8, *itertools.islice(numbers, len(image.scratch_sizes))]))
        slots = (max(itertools.islice(numbers, len(slot))) for slot in image.slot_sizes)
        starts = slot_starts(slots, self._scratch_start + self._scratch_bytes * memory.threads, 64)
        self._offsets, self._size_bytes = starts[loaded.slots], int(starts[-1])
        require_memory(self._size_bytes + sum(sizes[n] for n in loaded.outputs))

        self._bodies = {number: body.bind(bindings) for number, body in loaded.bodies.items()}
        self._table = loaded.words.bind(bindings)[image.table]
        rows = self._table[: Step.WORDS * sum(x for x in image.steps if isinstance(x, int))].reshape(-1, Step.WORDS)
        rows[:, Step.TILING] += self._table.ctypes.data
        self._actions: list[Stretch | HostStep] = []
        for step in image.steps:
            self._actions.append(self._stretch(rows[:step]) if isinstance(step, int) else step)
            rows = rows[step:] if isinstance(step, int) else rows

    def _stretch(self, rows: Array) -> Stretch:
        """Turn the steps' numbers of tasks into ranges of tickets."""
        tasks = rows[:, Step.END]
        shareable = int((np.maximum(tasks - 1, 0) * rows[:, Step.TASK_COST].astype(float)).sum())
        helpers = min(self._loaded.memory.threads - 1, int(tasks.max()) - 1, shareable // _WORTH_A_THREAD)
        return Stretch(*map(c_int64, (rows.ctypes.data, int(np.cumsum(tasks, out=tasks)[-1]), max(helpers, 0))))

    def run(self, inputs: Sequence[Array], outputs: Sequence[Array | None]) -> list[Array]:
        """Short runs spend most of their time here, so this makes as few calls as it can."""
        workspace = self._workspaces.take(self._size_bytes)
        if workspace.prepared_for is not self._token:
            self._prepare(workspace)
        arrays, listed, number = [], workspace.arrays, 0
        for x in inputs:
            if not ((flags := x.flags).c_contiguous and flags.aligned):
                x = x.copy()
            arrays.append(x)
            listed[number] = id(x)
            number += 1
        first_output = number
        for shape, dtype, empty in self._outputs:
            y = outputs[number - first_output]
            if y is None or not ((y.shape, y.dtype) == (shape, dtype) and y.flags.carray):
                y = empty(shape, dtype)
            arrays.append(y)
            listed[number] = id(y)
            number += 1
        for action in self._actions:
            if isinstance(action, HostStep):
                self._run_on_host(action, arrays, workspace)
            elif fault := shared_pool().run(workspace.job, workspace.address, action):
                raise self._loaded.error(fault, workspace.job[Job.FOUND], self._bindings)
        self._workspaces.give_back(workspace)  # after an error it is dropped instead
        return arrays[first_output:]

    def _repeat(self, inputs: Sequence[Array], outputs: Sequence[Array], rounds: int) -> bool:
        """A body that is one stretch takes all its rounds in one native call. Any other takes one."""
        workspace, arrays, fault = self._workspaces.take(self._size_bytes), [*inputs, *outputs], 0
        if workspace.prepared_for is not self._token:
            self._prepare(workspace)
        for number, x in enumerate(arrays):
            workspace.arrays[number] = id(x)
        for action in self._actions:
            if isinstance(action, HostStep):
                self._run_on_host(action, arrays, workspace)
                continue
            fault = shared_pool().run(
                workspace.job, workspace.address, action, rounds if len(self._actions) == 1 else 1
            )
            if fault not in (0, ENDED):
                raise self._loaded.error(fault, workspace.job[Job.FOUND], self._bindings)
        self._workspaces.give_back(workspace)
        return not fault

    def _prepare(self, workspace: Workspace) -> None:
        loaded, address, job = self._loaded, workspace.address, workspace.job
        end, count = Job.WORDS + len(loaded.bases), loaded.image.inputs + len(self._outputs)
        bases, workspace.arrays = workspace.words[Job.WORDS : end], workspace.words[end : end + count].data
        bases[:] = loaded.bases
        bases[loaded.in_arena] = self._offsets + address
        job[Job.BASES], job[Job.ARRAYS], job[Job.ARRAY_COUNT] = address + 8 * Job.WORDS, address + 8 * end, count
        job[Job.SCRATCH], job[Job.SCRATCH_BYTES] = address + self._scratch_start, self._scratch_bytes
        job[Job.STARTED], workspace.prepared_for = 0, self._token

    def _run_on_host(self, step: HostStep, arrays: list[Array], workspace: Workspace) -> None:
        bindings, constants = self._bindings, self._loaded.constants

        def array_of(view: View) -> Array:
            number, shape, dtype = view.buffer, bindings.shape(view.shape), view.dtype.numpy
            if 0 in shape:
                return np.empty(shape, dtype)
            if number < len(arrays) or number in constants:
                memory = (arrays[number] if number < len(arrays) else constants[number]).reshape(-1)
            else:
                memory = workspace.memory[workspace.words[Job.WORDS + number] - workspace.address :]
            strides = None if view.strides is None else [bindings(stride) * dtype.itemsize for stride in view.strides]
            return np.ndarray(shape, dtype, memory.view(np.uint8), bindings(view.offset) * dtype.itemsize, strides)

        operands, results = list(map(array_of, step.operands)), list(map(array_of, step.results))
        if body := self._bodies.get(step.number):
            how: dict[str, Any] = step.attributes | {"count": bindings(step.attributes["count"])}
            try:
                run_loop(body._repeat, operands, results, **how)
            except Error as error:
                raise error._at("" if str(error).startswith(step.source) else step.source) from error.__cause__
        else:
            for place, result in zip(results, self._loaded.evaluate(step, operands, bindings), strict=True):
                place[...] = result

    def summaries(self) -> list[StepSummary]:
        return self._loaded.summaries(self._bindings)
