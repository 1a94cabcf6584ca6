"""Running kernels with an inaccessible page beside every buffer, so that any stray access ends the process.

`pytest --guard-pages` does this in any test. Each kernel step runs twice on copies of its buffers and its scratch:
flush against the end of their pages, and flush against the start. Inputs and constants are read-only. Memory that
nothing has written differs between the two, so a result that depends on it fails too. All tasks run on the calling
thread.
"""

import ctypes
import mmap
from collections import ChainMap
from unittest import mock

import numpy as np

from nputwin.jit.pool import Stretch, shared_pool
from nputwin.jit.scheduler import Job, Step
from nputwin.ops.core import CORE, evaluate
from nputwin.planner.plan import KernelStep
from nputwin.runtime.cpu.arenas import Workspace
from nputwin.runtime.cpu.bound import BoundPlan

_PAGE = mmap.PAGESIZE
_MARGIN = 256 * _PAGE
"""Wide enough that a stray row lands in it too."""


def in_force():
    return mock.patch.object(BoundPlan, "run", _run)


def _protect(address, size, access):
    if size and ctypes.CDLL(None).mprotect(ctypes.c_void_p(address), ctypes.c_size_t(size), access):
        raise MemoryError("mprotect failed")


def guarded(data, at_end, writable=True):
    """A copy of these bytes, and its address. The mapping lasts as long as the copy."""
    size = -(-data.size // _PAGE) * _PAGE
    memory = np.frombuffer(mmap.mmap(-1, size + 2 * _MARGIN, mmap.MAP_PRIVATE), np.uint8)
    start, address = _MARGIN + (size - data.size) * at_end, memory.ctypes.data
    memory[start : start + data.size] = data
    _protect(address, _MARGIN, 0)
    _protect(address + _MARGIN + size, _MARGIN, 0)
    _protect(address + _MARGIN, size * (not writable), mmap.PROT_READ)
    return memory[start : start + data.size], address + start


def _bytes(array):
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def _run(bound, inputs, outputs):
    linked, bindings, plan = bound._loaded, bound._bindings, bound._loaded.plan
    constants = [(x, x.data) for x in linked._buffers if x.is_constant]
    given = {x: _bytes(array) for x, array in (*zip(plan.graph.inputs, inputs, strict=True), *constants)}
    sides = {at_end: ChainMap({}, given) for at_end in (True, False)}
    table = linked.words.bind(bindings)[linked.image.table]
    count = sum(isinstance(step, KernelStep) for step in plan.steps)
    rows = iter(table[: Step.WORDS * count].reshape(-1, Step.WORDS).tolist())

    def agreed(value, layout=None):
        first, second = (np.array(_view(held, value, layout, bindings)) for held in sides.values())
        assert first.tobytes() == second.tobytes(), f"{value} depends on memory that nothing wrote"
        return first

    for number, step in enumerate(plan.steps):
        if number in linked.bodies:  # each step of a loop runs as a plan of its own
            body, attributes = linked.bodies[number].bind(bindings), step.node.attributes
            how = attributes | {"count": bindings(attributes["count"]), "body": lambda x, body=body: _run(body, x, ())}
            results = CORE["loop"].reference(*map(agreed, step.node.inputs, step.operands), **how)
            for held in sides.values():
                held.update(zip(step.node.outputs, map(_bytes, results), strict=True))
        elif isinstance(step, KernelStep) and step.family == "advance":
            continue
        elif isinstance(step, KernelStep):
            row = next(rows)
            for at_end, held in sides.items():
                _launch(linked, step, row, table, held, bindings, at_end)
        else:
            results = evaluate(step.node, list(map(agreed, step.node.inputs, step.operands)), bindings)
            for held in sides.values():
                held.update(zip(step.node.outputs, map(_bytes, results), strict=True))
    return [
        agreed(buffer).reshape(bindings.shape(x.shape))
        for x, buffer in zip(plan.graph.outputs, plan.output_buffers, strict=True)
    ]


def _launch(linked, step, row, table, held, bindings, at_end):
    def unwritten(size):
        return np.full(size, 0xFF if at_end else 0x55, np.uint8)

    bases, copies, given = np.zeros(len(linked._buffers), np.int64), {}, held.parents
    for buffer in dict.fromkeys(step.buffers()):
        data = held[buffer] if buffer in held else unwritten(bindings(buffer.type.size) * buffer.dtype.itemsize)
        copies[buffer], bases[linked._buffers[buffer]] = guarded(data, at_end, writable=buffer not in given)
    scratch, scratch_address = guarded(unwritten(-(-max(8, bindings(step.launch.scratch_bytes)) // 8) * 8), at_end)
    row, job = np.array(row, np.int64), Workspace(8 * Job.WORDS)
    row[Step.TILING] += table.ctypes.data
    job.words[:] = 0
    job.words[[Job.BASES, Job.SCRATCH, Job.SCRATCH_BYTES]] = bases.ctypes.data, scratch_address, scratch.size
    if fault := shared_pool().run(job.job, job.address, Stretch(row.ctypes.data, int(row[Step.END]), 0)):
        raise linked.error(fault, int(job.words[Job.FOUND]), bindings)
    held.update({buffer: data.copy() for buffer, data in copies.items() if buffer not in given})


def _view(held, value, layout, bindings):
    shape, dtype = bindings.shape(value.shape), value.dtype.numpy
    if 0 in shape:
        return np.empty(shape, dtype)
    if layout is None:
        return np.ndarray(shape, dtype, held[value])
    strides = [bindings(stride) * dtype.itemsize for stride in layout.strides]
    return np.ndarray(shape, dtype, held[layout.buffer or value], bindings(layout.offset) * dtype.itemsize, strides)
