"""The `compiled` engine: a graph is optimised and planned, and the plan is linked into an image."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from nputwin.errors import Error, our_fault
from nputwin.formats.dtypes import Array
from nputwin.graph.bindings import Bindings
from nputwin.graph.core import Graph, Value
from nputwin.graph.dims import Dim
from nputwin.jit.compiler import Routine, finished_code, helpers_served_promptly, start_compiling
from nputwin.jit.scheduler import SCHEDULER, Step
from nputwin.jit.target import host_target
from nputwin.kernels import cpu_kernels, likely_routines
from nputwin.kernels.family import Callee, Fault, Launch, Machine, PackedWeights, Tiling
from nputwin.kernels.group import Access
from nputwin.ops.core import evaluate
from nputwin.passes.driver import optimise
from nputwin.passes.pipelines import CPU
from nputwin.planner.indexing import dense
from nputwin.planner.plan import KernelStep, NumPyStep, Plan, make_plan, numbered_buffers, updated_in_place
from nputwin.planner.repeats import Repeats
from nputwin.runtime.cpu.advance import Advance
from nputwin.runtime.cpu.bound import LoadedPlan, Memory
from nputwin.runtime.cpu.image import HostStep, Image, View
from nputwin.runtime.engine import Executable, StepSummary
from nputwin.runtime.reference import interpreter_for_strings
from nputwin.runtime.summaries import summarise


class CompiledEngine:
    symbolic = True
    composites: Collection[str] = ("convolution", "pooling", "attention", "loop", "bit_fields")

    def __init__(self, threads: int, strict: bool, runs_once: bool = False) -> None:
        self.machine, self._strict = Machine(host_target(), threads), strict
        self.memory, self._repeats = Memory(threads), Repeats()
        self._kernels, self._folded = cpu_kernels(strict, runs_once), WeakValueDictionary[object, Value]()

    def prepare(self, graph: Graph) -> Executable:
        if interpreter := interpreter_for_strings(graph):
            return interpreter
        with our_fault("planning"), helpers_served_promptly():
            target = self.machine.target
            early = list(map(self.key_of, [*likely_routines(graph, target), *SCHEDULER]))
            optimised = optimise(
                graph,
                CPU,
                self._strict,
                folded=self._folded,
                compute=self._compute,
                byte_input=target.byte_input,
                largest_byte_weight=target.largest_byte_weight,
                takes_whole=self._kernels.takes_whole,
            )
            linked = self._link(optimised)
            for key in early:  # one that was not needed is cached too, or each process would start it again
                finished_code(key)
            return linked

    def key_of(self, routine: Routine) -> str:
        """The name of its code, which is being compiled from now on if need be."""
        return start_compiling(routine, self.machine.target)

    def _link(self, graph: Graph, is_body: bool = False) -> "LinkedPlan":
        plan = make_plan(graph, self._kernels, self.machine, self._repeats, self.key_of)
        if is_body:
            plan.steps.append(KernelStep("advance", Launch(Advance(), Tiling(), 1, 100), []))
        bodies = {number: step.node.body for number, step in enumerate(plan.steps) if isinstance(step, NumPyStep)}
        return LinkedPlan(plan, self, {n: self._link(body, is_body=True) for n, body in bodies.items() if body})

    def _compute(self, graph: Graph, *inputs: Array) -> Array:
        return self._link(graph).bind(Bindings({})).run(inputs, [None])[0]


class LinkedPlan(LoadedPlan):
    """An image with the plan that it was made from, which names faults and steps, and runs what no kernel does."""

    def __init__(self, plan: Plan, engine: CompiledEngine, bodies: Mapping[int, "LinkedPlan"]) -> None:
        self.plan, self._faults, self._buffers = plan, list[Fault](), numbered_buffers(plan)
        buffers, steps = self._buffers, list[int | HostStep]()
        for buffer in buffers:
            if isinstance(buffer, PackedWeights):
                buffer.pack(still_read=buffers)
        for number, step in enumerate(plan.steps):
            if isinstance(step, NumPyStep):
                steps.append(self._host_step(number, step, bodies.get(number)))
            elif steps and isinstance(steps[-1], int):
                steps[-1] += 1
            else:
                steps.append(1)
        launches = [step.launch for step in plan.steps if isinstance(step, KernelStep)]
        words, table, codes = self._table(launches, engine)
        image = Image(
            inputs=len(plan.graph.inputs),
            outputs=[View(buffers[y], *x.type) for x, y in zip(plan.graph.outputs, plan.output_buffers, strict=True)],
            buffers=len(buffers),
            constants=[
                (n, np.require(np.asarray(x.data), requirements=["C", "A"]))
                for x, n in buffers.items()
                if x.is_constant
            ],
            slots=[(buffers[buffer], slot) for buffer, slot in plan.arena.slot_of.items()],
            slot_sizes=plan.arena.sizes_bytes,
            scratch_sizes=list({launch.scratch_bytes for launch in launches}),
            steps=steps,
            words=words,
            table=table,
            codes=[(key, np.frombuffer(code, np.uint8)) for key, code in codes.items()],
        )
        super().__init__(image, engine.memory, dict(bodies))
        self.in_place = {(buffers[old], buffers[new] - image.inputs) for old, new in updated_in_place(plan)}

    def _host_step(self, number: int, step: NumPyStep, body: "LinkedPlan | None") -> HostStep:
        def view(value: Value, layout: Access) -> View:
            return View(self._buffers[layout.buffer or value], *value.type, layout.offset, layout.strides)

        node = step.node
        attributes = {name: x for name, x in node.attributes.items() if name != "body"}
        operands, results = list(map(view, node.inputs, step.operands)), [view(x, dense(x)) for x in node.outputs]
        return HostStep(
            number, node.op, str(node.source or ""), operands, results, body.image if body else None, attributes
        )

    def _table(self, launches: Sequence[Launch], engine: CompiledEngine) -> tuple[list[Dim], Array, dict[str, bytes]]:
        """The distinct words, the table as indices into those and the routines, and the routines' code."""
        rows, data = list[Any](), list[Any]()
        for routine, tiling, tasks, task_cost, _ in launches:
            rows += [Callee(routine), 8 * (Step.WORDS * len(launches) + len(data)), tasks, task_cost]
            data += tiling.words
        words, routines, table = dict[Dim, int](), dict[str, int](), []
        for word in (*rows, *data):
            if type(word) is int:  # as most are
                table.append(words.setdefault(word, len(words)))
                continue
            if isinstance(word, Callee):
                table.append(~routines.setdefault(engine.key_of(word.routine), len(routines)))
                continue
            if isinstance(word, Fault):
                self._faults.append(word)
                word = len(self._faults)
            table.append(words.setdefault(self._buffers[word] if isinstance(word, Value) else word, len(words)))
        indices = np.array(table, np.int64)
        codes = {key: finished_code(key) for key in routines}
        return list(words), np.where(indices < 0, len(words) + ~indices, indices), codes

    def error(self, fault: int, found: int, bindings: Bindings) -> Error:
        return self._faults[fault - 1].describe(found, bindings)

    def evaluate(self, step: HostStep, operands: list[Array], bindings: Bindings) -> list[Array]:
        return evaluate(self.plan.steps[step.number].nodes[0], operands, bindings)

    def summaries(self, bindings: Bindings) -> list[StepSummary]:
        """A loop's line follows those of its body."""
        lines = []
        for number, line in enumerate(summarise(self.plan, bindings)):
            lines += [*(self.bodies[number].summaries(bindings)[:-1] if number in self.bodies else ()), line]
        return lines
