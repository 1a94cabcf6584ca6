"""Running a plan on a GPU: our kernels as PTX, and matrix products through cuBLAS, all on CuPy's current stream."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple, cast
from weakref import WeakValueDictionary

import numpy as np

from nputwin.errors import InvalidInput, our_fault
from nputwin.graph.bindings import Bindings
from nputwin.graph.core import Graph, Value
from nputwin.graph.dims import Dim
from nputwin.kernels.cuda import KERNELS
from nputwin.kernels.cuda.threads import GridRoutine
from nputwin.kernels.family import Fault, Machine
from nputwin.kernels.group import Access
from nputwin.ops.core import evaluate
from nputwin.passes.driver import optimise
from nputwin.passes.pipelines import CUDA
from nputwin.planner.indexing import dense
from nputwin.planner.plan import KernelStep, NumPyStep, Plan, make_plan, numbered_buffers
from nputwin.runtime.cuda.arrays import DeviceArray, allocate, storage_of, strided_view, to_device
from nputwin.runtime.cuda.device import current_gpu, import_cupy, loaded
from nputwin.runtime.engine import Executable, StepSummary
from nputwin.runtime.reference import interpreter_for_strings
from nputwin.runtime.summaries import summarise
from nputwin.runtime.tables import Table, slot_starts

_ALIGNMENT = 256


class CudaEngine:
    symbolic = True
    composites: Collection[str] = ("convolution", "pooling")

    def __init__(self, strict: bool) -> None:
        self.device, self.target = current_gpu()
        self._strict, self._folded = strict, WeakValueDictionary[object, Value]()
        self._constants: dict[Value, DeviceArray] = {}

    def prepare(self, graph: Graph) -> Executable:
        if interpreter := interpreter_for_strings(graph):
            return interpreter
        with our_fault("planning"):
            plan = make_plan(optimise(graph, CUDA, self._strict, folded=self._folded), KERNELS, Machine(self.target, 1))
        with self.device:
            return _Linked(plan, self)

    def constant(self, value: Value) -> DeviceArray:
        """Weights go to the device once, for all of a session's plans."""
        if value not in self._constants:
            self._constants[value] = to_device(value.data)
        return self._constants[value]


class _Linked:
    """The table holds each kernel's argument in turn. The fault record is the last buffer."""

    def __init__(self, plan: Plan, engine: CudaEngine) -> None:
        self.plan, self.engine, self.buffers = plan, engine, numbered_buffers(plan)
        self.faults: list[Fault] = []
        self.spans: list[slice] = []
        words: list[Dim] = []
        buffer_at: dict[int, int] = {}
        for step in (step for step in plan.steps if isinstance(step, KernelStep)):
            start = len(words)
            for word in (*step.launch.tiling.words, None):
                if isinstance(word, Fault):
                    self.faults.append(word)
                    word = len(self.faults)
                elif word is None or isinstance(word, Value):
                    buffer_at[len(words)], word = len(self.buffers) if word is None else self.buffers[word], 0
                words.append(cast("Dim", word))
            self.spans.append(slice(start, len(words)))
        self.table = Table(words)
        self.address_places, self.address_buffers = (
            np.array(list(x), np.intp) for x in (buffer_at, buffer_at.values())
        )
        self.in_arena = np.array([self.buffers[buffer] for buffer in plan.arena.slot_of], np.intp)
        constants = (0 if x.data is None else engine.constant(x)._address for x in self.buffers)
        self.bases = np.array([*constants, 0], np.int64)

    def bind(self, bindings: Bindings) -> "_Bound":
        with self.engine.device:
            return _Bound(self, bindings)


class _Ready(NamedTuple):
    function: Any
    grid: tuple[int]
    block: tuple[int, int]
    span: slice
    argument_type: np.dtype[Any]


class _Bound:
    def __init__(self, linked: _Linked, bindings: Bindings) -> None:
        self._linked, self._bindings, plan, engine = linked, bindings, linked.plan, linked.engine
        starts = slot_starts((max(map(bindings, x)) for x in plan.arena.sizes_bytes), _ALIGNMENT, _ALIGNMENT)
        self._offsets, self._size_bytes = starts[list(plan.arena.slot_of.values())], int(starts[-1])
        self._outputs = [(bindings.shape(value.shape), value.dtype) for value in plan.graph.outputs]
        self._words, spans = linked.table.bind(bindings), iter(linked.spans)
        self._actions: list[_Ready | NumPyStep] = []
        for step in plan.steps:
            if isinstance(step, NumPyStep):
                self._actions.append(step)
                continue
            span = next(spans)
            routine, blocks, threads = cast(GridRoutine, step.launch.routine).configure(self._words[span].tolist())
            if blocks:
                function, size = loaded(routine, engine.target, engine.device.id), span.stop - span.start
                self._actions.append(_Ready(function, (blocks,), threads, span, np.dtype([("words", np.int64, size)])))

    def run(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> list[Any]:
        """Results stay on the device if any input was there. The call waits only if it must read something back."""
        with import_cupy().cuda.Device(self._linked.engine.device.id):
            results = [
                given if self._is_usable(given) and (given.shape, given.dtype) == (shape, dtype.numpy)
                else DeviceArray(allocate(shape, storage_of(dtype)), dtype.numpy)
                for given, (shape, dtype) in zip(outputs, self._outputs, strict=True)
            ]  # fmt: skip
            arrays = [x if self._is_usable(x) else x.copy() for x in map(to_device, inputs)]
            self._execute([*arrays, *results])
            stays = any(isinstance(x, DeviceArray) for x in (*inputs, *outputs))
            return results if stays else list(map(np.asarray, results))

    def _is_usable(self, array: object) -> bool:
        if not isinstance(array, DeviceArray):
            return False
        number = self._linked.engine.device.id
        if array._device_number != number and array.size:
            raise InvalidInput(f"a tensor is on cuda:{array._device_number}, but the session is on cuda:{number}")
        return array._is_dense and array._address % 16 == 0

    def _execute(self, ends: list[DeviceArray]) -> None:
        linked, arena = self._linked, allocate((self._size_bytes,), np.uint8)
        record = arena[:16].view(np.int64) if linked.faults else None
        if record is not None:
            record.fill(0)
        bases, words = linked.bases.copy(), self._words.copy()
        bases[: len(ends)] = [array._address for array in ends]
        bases[linked.in_arena], bases[-1] = self._offsets + arena.data.ptr, arena.data.ptr
        words[linked.address_places] = bases[linked.address_buffers]

        def view(value: Value, layout: Access) -> Any:
            start = int(bases[linked.buffers[cast(Value, layout.buffer)]])
            shape, strides = self._bindings.shape(value.shape), self._bindings.shape(layout.strides)
            return strided_view(
                start + self._bindings(layout.offset) * value.dtype.itemsize, value.dtype, shape, strides
            )

        for action in self._actions:
            if isinstance(action, _Ready):
                action.function(action.grid, action.block, (words[action.span].view(action.argument_type),))
                continue
            node = action.node
            operands, results = list(map(view, node.inputs, action.operands)), [view(x, dense(x)) for x in node.outputs]
            if node.op == "matmul":
                _multiply(*operands, *results)
                continue
            self._raise_any_fault(record)
            on_host = [
                np.asarray(DeviceArray(x, value.dtype.numpy)) for x, value in zip(operands, node.inputs, strict=True)
            ]
            for memory, result in zip(results, evaluate(node, on_host, self._bindings), strict=True):
                memory[...] = to_device(result)._memory
        self._raise_any_fault(record)

    def _raise_any_fault(self, record: Any) -> None:
        fault, found = (0, 0) if record is None else record.tolist()
        if fault:
            raise self._linked.faults[fault - 1].describe(found, self._bindings)

    def summaries(self) -> list[StepSummary]:
        steps = summarise(self._linked.plan, self._bindings)
        return [x._replace(kernel="cublas", why_not_compiled="") if x.kernel == "matmul" else x for x in steps]


def _multiply(*matrices: Any) -> None:
    a, b, result = matrices
    if not a.size or not b.size:
        result.fill(0)
    elif not any(stride and extent > 1 for stride, extent in zip(b.strides[:-2], b.shape, strict=False)):
        shared = b[(0,) * (b.ndim - 2)]  # one matrix for the whole batch makes one tall product
        import_cupy().dot(a.reshape(-1, a.shape[-1]), shared, out=result.reshape(-1, result.shape[-1]))
    else:
        result[...] = import_cupy().matmul(a, b)
