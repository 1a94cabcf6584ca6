"""The `compiled` engine: a plan is linked once, bound to each shape by arithmetic, and run as native calls."""

import itertools
from collections.abc import Collection, Mapping, Sequence
from ctypes import c_int64
from weakref import WeakValueDictionary

import numpy as np

from nputwin.errors import our_fault
from nputwin.formats.dtypes import Array
from nputwin.graph.bindings import Bindings
from nputwin.graph.core import Graph, Node, Value
from nputwin.graph.dims import Dim
from nputwin.graph.limits import require_memory
from nputwin.jit.compiler import address_of
from nputwin.jit.pool import Stretch, shared_pool
from nputwin.jit.scheduler import Job, Step
from nputwin.jit.target import host_target
from nputwin.kernels import cpu_kernels
from nputwin.kernels.advance import ENDED, Advance
from nputwin.kernels.family import Callee, Fault, Launch, Machine, PackedWeights, Tiling
from nputwin.kernels.group import Access
from nputwin.ops.core import evaluate
from nputwin.passes.driver import optimise
from nputwin.passes.pipelines import CPU
from nputwin.planner.plan import KernelStep, NumPyStep, Plan, make_plan, source_names
from nputwin.runtime.cpu.arenas import Results, Workspace, Workspaces
from nputwin.runtime.cpu.loops import run_loop
from nputwin.runtime.engine import Executable, StepSummary
from nputwin.runtime.reference import interpreter_for_strings
from nputwin.runtime.tables import Table, arena_offsets, numbered_buffers

_WORTH_A_THREAD = 100_000
"""Rough cycles of work below which waking another thread costs more than it saves."""


class CompiledEngine:
    symbolic = True
    composites: Collection[str] = ("convolution", "pooling", "attention", "loop")

    def __init__(self, threads: int, strict: bool, runs_once: bool = False) -> None:
        self.machine, self._strict = Machine(host_target(), threads), strict
        self.workspaces, self.results = Workspaces(), Results()
        self._kernels, self._folded = cpu_kernels(strict, runs_once), WeakValueDictionary[object, Value]()

    def prepare(self, graph: Graph) -> Executable:
        if interpreter := interpreter_for_strings(graph):
            return interpreter
        with our_fault("planning"):
            return self._link(
                optimise(
                    graph,
                    CPU,
                    self._strict,
                    folded=self._folded,
                    compute=self._compute,
                    byte_input=self.machine.target.byte_input,
                    largest_byte_weight=self.machine.target.largest_byte_weight,
                    takes_whole=self._kernels.takes_whole,
                )
            )

    def _link(self, graph: Graph, is_body: bool = False) -> "LinkedPlan":
        plan = make_plan(graph, self._kernels, self.machine)
        if is_body:
            plan.steps.append(KernelStep("advance", Launch(Advance(), Tiling(), 1, 100), []))
        loops = [step.node for step in plan.steps if isinstance(step, NumPyStep)]
        return LinkedPlan(plan, self, {node: self._link(node.body, is_body=True) for node in loops if node.body})

    def _compute(self, graph: Graph, *inputs: Array) -> Array:
        return self._link(graph).bind(Bindings({})).run(inputs, [None])[0]


class LinkedPlan:
    """A plan whose kernels are loaded. Its table holds a row for each kernel step, and then all the tiling data."""

    def __init__(self, plan: Plan, engine: CompiledEngine, bodies: Mapping[Node, "LinkedPlan"]) -> None:
        self.plan, self.engine, self.bodies = plan, engine, bodies
        self.faults: list[Fault] = []
        self.kernel_steps = [step for step in plan.steps if isinstance(step, KernelStep)]
        self.buffers = numbered_buffers(plan)
        for buffer in self.buffers:
            if isinstance(buffer, PackedWeights):
                buffer.pack(still_read=self.buffers)
        self.constants = {x: np.require(x.data, requirements=["C", "A"]) for x in self.buffers if x.data is not None}
        self.bases = np.array([x.data is not None and self.constants[x].ctypes.data for x in self.buffers], np.int64)
        self.in_arena = np.array([self.buffers[buffer] for buffer in plan.arena.slot_of], np.intp)

        rows: list[Dim] = []
        data: list[Dim] = []
        for step in self.kernel_steps:
            routine, tiling, tasks, task_cost, _ = step.launch
            start_bytes = 8 * (Step.WORDS * len(self.kernel_steps) + len(data))
            rows += [address_of(routine, engine.machine.target), start_bytes, tasks, task_cost]
            data += map(self._word, tiling.words)
        self.table = Table(rows + data)
        self.scratch_sizes = {step.launch.scratch_bytes for step in self.kernel_steps}

    def _word(self, word: "Dim | Value | Fault | Callee") -> Dim:
        if isinstance(word, Fault):
            self.faults.append(word)
            return len(self.faults)
        if isinstance(word, Callee):
            return address_of(word.routine, self.engine.machine.target)
        return self.buffers[word] if isinstance(word, Value) else word

    def bind(self, bindings: Bindings) -> "BoundPlan":
        return BoundPlan(self, bindings)


def _in_lines(size_bytes: int) -> int:
    return (size_bytes + 63) // 64 * 64


class BoundPlan:
    def __init__(self, linked: LinkedPlan, bindings: Bindings) -> None:
        self._linked, self._bindings, plan = linked, bindings, linked.plan
        self._workspaces, self._token = linked.engine.workspaces, object()  # an idle workspace must not hold the plan
        self._outputs = [
            (
                bindings.shape(x.shape),
                x.dtype.numpy,
                linked.engine.results.maker(bindings(x.type.size) * x.dtype.itemsize),
            )
            for x in plan.graph.outputs
        ]
        self._scratch_start = _in_lines(8 * (Job.WORDS + 2 * len(linked.buffers)))
        self._scratch_bytes = _in_lines(max([8, *map(bindings, linked.scratch_sizes)]))
        arena_start = self._scratch_start + self._scratch_bytes * linked.engine.machine.threads
        self._offsets, self._size_bytes = arena_offsets(plan.arena, bindings, arena_start, 64)
        require_memory(self._size_bytes + sum(bindings(x.type.size) * x.dtype.itemsize for x in plan.graph.outputs))

        self._bodies = {node: body.bind(bindings) for node, body in linked.bodies.items()}
        self._table = linked.table.bind(bindings)
        rows = self._table[: Step.WORDS * len(linked.kernel_steps)].reshape(-1, Step.WORDS)
        rows[:, Step.TILING] += self._table.ctypes.data
        self._actions: list[Stretch | NumPyStep] = []
        for is_native, steps in itertools.groupby(plan.steps, lambda step: isinstance(step, KernelStep)):
            if is_native:
                count = len(list(steps))
                self._actions.append(self._stretch(rows[:count]))
                rows = rows[count:]
            else:
                self._actions += (step for step in steps if isinstance(step, NumPyStep))

    def _stretch(self, rows: Array) -> Stretch:
        """Turn the steps' numbers of tasks into ranges of tickets."""
        tasks = rows[:, Step.END]
        shareable = int((np.maximum(tasks - 1, 0) * rows[:, Step.TASK_COST].astype(float)).sum())
        helpers = min(self._linked.engine.machine.threads - 1, int(tasks.max()) - 1, shareable // _WORTH_A_THREAD)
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
            if isinstance(action, NumPyStep):
                self._run_in_numpy(action, arrays, workspace)
            elif fault := shared_pool().run(workspace.job, workspace.address, action):
                raise self._linked.faults[fault - 1].describe(workspace.job[Job.FOUND], self._bindings)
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
            if isinstance(action, NumPyStep):
                self._run_in_numpy(action, arrays, workspace)
                continue
            fault = shared_pool().run(
                workspace.job, workspace.address, action, rounds if len(self._actions) == 1 else 1
            )
            if fault not in (0, ENDED):
                raise self._linked.faults[fault - 1].describe(workspace.job[Job.FOUND], self._bindings)
        self._workspaces.give_back(workspace)
        return not fault

    def _prepare(self, workspace: Workspace) -> None:
        linked, address, job = self._linked, workspace.address, workspace.job
        end, count = Job.WORDS + len(linked.bases), len(linked.plan.graph.inputs) + len(self._outputs)
        bases, workspace.arrays = workspace.words[Job.WORDS : end], workspace.words[end : end + count].data
        bases[:] = linked.bases
        bases[linked.in_arena] = self._offsets + address
        job[Job.BASES], job[Job.ARRAYS], job[Job.ARRAY_COUNT] = address + 8 * Job.WORDS, address + 8 * end, count
        job[Job.SCRATCH], job[Job.SCRATCH_BYTES], job[Job.STARTED] = (
            address + self._scratch_start,
            self._scratch_bytes,
            0,
        )
        workspace.prepared_for = self._token

    def _run_in_numpy(self, step: NumPyStep, arrays: list[Array], workspace: Workspace) -> None:
        bindings = self._bindings

        def view(value: Value, layout: Access | None) -> Array:
            buffer = layout.buffer if layout is not None and layout.buffer is not None else value
            number, shape, dtype = self._linked.buffers[buffer], bindings.shape(value.shape), value.dtype.numpy
            if 0 in shape:
                return np.empty(shape, dtype)
            if number < len(arrays) or buffer.data is not None:
                memory = (arrays[number] if buffer.data is None else self._linked.constants[buffer]).reshape(-1)
            else:
                memory = workspace.memory[workspace.words[Job.WORDS + number] - workspace.address :]
            if layout is None:
                return np.ndarray(shape, dtype, memory.view(np.uint8))
            strides = [bindings(stride) * dtype.itemsize for stride in layout.strides]
            return np.ndarray(shape, dtype, memory.view(np.uint8), bindings(layout.offset) * dtype.itemsize, strides)

        operands = list(map(view, step.node.inputs, step.operands))
        if body := self._bodies.get(step.node):
            how = {name: x for name, x in step.node.attributes.items() if name != "body"}
            how["count"] = bindings(how["count"])
            run_loop(body._repeat, operands, [view(value, None) for value in step.node.outputs], **how)
            return
        results = evaluate(step.node, operands, bindings)
        for value, result in zip(step.node.outputs, results, strict=True):
            view(value, None)[...] = result

    def summaries(self) -> list[StepSummary]:
        """A loop's line follows those of its body."""
        lines, plan = [], self._linked.plan
        for step, line in zip(plan.steps, summarise(plan, self._bindings), strict=True):
            body = self._bodies.get(step.node) if isinstance(step, NumPyStep) else None
            lines += [line] if body is None else [*body.summaries()[:-1], line]
        return lines


def summarise(plan: Plan, bindings: Bindings) -> list[StepSummary]:
    summaries = []
    for step in plan.steps:
        types = ", ".join(f"{x.dtype}{list(bindings.shape(x.shape))}" for x in step.results)
        kernel, reason = (
            (step.family, "")
            if isinstance(step, KernelStep)
            else (step.node.op, step.reason * (step.node.op != "loop"))
        )
        summaries.append(StepSummary(kernel, types, source_names(step.nodes), reason))
    return summaries
