"""The native loop that runs a list of steps on several threads.

Every task of every step has a ticket. A thread takes the next ticket once all earlier steps are done, so there is
no barrier that needs every thread: a worker may join late or never, and the caller alone can finish any job.

A ticket is the right to one task of its step. Each thread prefers its own share, a run of consecutive tasks, so that
it meets again the part of a tensor that it wrote in the step before. When those are gone, it takes from another's.

A kernel is `kernel(tiling, bases, task, scratch, previous)`. `previous` is the step's task that this thread ran last
if that was an earlier one, or else -1. It returns 0, or the number of a fault after storing the offending value at the
start of its scratch.
"""

from dataclasses import dataclass
from enum import IntEnum

from nputwin.formats import dtypes
from nputwin.jit.compiler import Routine
from nputwin.jit.function import Function
from nputwin.jit.memory import Pointer
from nputwin.jit.target import Target
from nputwin.jit.vector import Vector, at_least, at_most, select

LINE_WORDS = 16
"""Words that different threads write are kept this far apart."""
MOST_SHARES = 16
"""Of a step's tasks. More threads than that go several to a share."""


class Job(IntEnum):
    """The words of a job."""

    STEPS = 0
    TICKETS = 1
    BASES = 2
    SCRATCH = 3
    SCRATCH_BYTES = 4
    ARRAYS = 5
    """A list of NumPy arrays' own addresses. Their data are the first bases."""
    ARRAY_COUNT = 6
    STARTED = 7
    """1 while the job is under way, and else 0."""
    SHARES = 8
    ROUND = 9
    """The tickets of one pass through the steps. A loop's job has those of many."""
    NEXT = LINE_WORDS
    DONE = 2 * LINE_WORDS
    STOP = 3 * LINE_WORDS
    FAULT = STOP + 1
    FOUND = STOP + 2
    JOINED = STOP + 3
    TAKEN = 4 * LINE_WORDS
    """A line for each share: the ticket of its first task that is not taken, or any earlier one."""
    WORDS = (4 + MOST_SHARES) * LINE_WORDS


class Step(IntEnum):
    """The words of a step. Its tickets run from the previous step's END to its own."""

    KERNEL = 0
    TILING = 1
    END = 2
    TASK_COST = 3
    WORDS = 4


UNFINISHED = -1
_SLICE_COST = 200_000_000
"""Work, in rough processor cycles, after which the caller returns to Python so that Ctrl-C is seen."""

# A worker's mailbox is 0, or a job's address; with the low bit set once the worker has accepted the job.
_SPINS_BEFORE_SLEEP = 30_000
_SPINS_BEFORE_YIELD = 1_024


def _words(f: Function, address: Vector) -> Pointer:
    return Pointer.at(f, address, dtypes.int64)


def _wait_a_moment(f: Function, spins: Vector, give_way: Vector) -> None:
    """Spin, but let another thread have the core if this lasts: the one we wait for may need it."""
    for long in f.branches((spins & (_SPINS_BEFORE_YIELD - 1)).equals(0)):
        if long:
            f.call(give_way)
        else:
            f.pause()


def _take_a_task(f: Function, job: Pointer, seat: Vector, first: Vector, tasks: Vector) -> Vector:
    """The number of a task that no other thread has taken. One is left for every holder of a ticket."""
    shares = (job + Job.SHARES).load()
    share, task = f.variable(seat % shares), f.variable(0)
    with f.forever() as search:
        taken = job + Job.TAKEN + share.value * LINE_WORDS
        seen, (start, stop) = taken.atomic_load(), ((share.value + n) * tasks // shares for n in (0, 1))
        task.value = at_least(seen - first, start)
        for is_left in f.branches(task.value < stop):
            if is_left:
                search.leave_if(taken.compare_and_swap(seen, first + task.value + 1))
            else:
                share.value = select(share.value + 1 < shares, share.value + 1, 0)
    return task.value


def _work(f: Function, job: Pointer, seat: Vector, give_way: Vector, budget: Vector | None) -> None:
    """Run tasks until none is left to take. The caller, who alone has a `budget`, waits until all are done."""
    tickets, bases = (job + Job.TICKETS).load(), (job + Job.BASES).load()
    scratch = (job + Job.SCRATCH).load() + seat * (job + Job.SCRATCH_BYTES).load()
    cursor, first = f.variable((job + Job.STEPS).load()), f.variable(0)
    per_round, earlier = (job + Job.ROUND).load(), f.variable(0)
    spins, spent, last_task = f.variable(0), f.variable(0), f.variable(-1)
    with f.forever() as tasks:
        ticket, done = (job + Job.NEXT).atomic_load(), (job + Job.DONE).atomic_load()
        tasks.leave_if((job + Job.STOP).atomic_load().differs(0) | ((ticket if budget is None else done) >= tickets))
        if budget is not None:
            with f.when(spent.value > budget):
                f.finish(UNFINISHED)
        with f.forever() as search:
            end = earlier.value + (_words(f, cursor.value) + Step.END).load()
            search.leave_if((ticket < end) | (end >= tickets))
            is_last = end.equals(earlier.value + per_round)
            cursor.value = select(is_last, (job + Job.STEPS).load(), cursor.value + 8 * Step.WORDS)
            first.value, earlier.value = end, select(is_last, end, earlier.value)
        step = _words(f, cursor.value)
        count = earlier.value + (step + Step.END).load() - first.value
        is_ready = (ticket < tickets) & (done >= first.value)
        if budget is None:  # a step of one task stays with the caller, whose cache holds its operands
            is_ready = is_ready & (count > 1)
        for ready in f.branches(is_ready):
            if not ready:
                spins.value = spins.value + 1
                _wait_a_moment(f, spins.value, give_way)
                continue
            with f.when((job + Job.NEXT).compare_and_swap(ticket, ticket + 1)):
                task = _take_a_task(f, job, seat, first.value, count)
                tiling, previous = (step + Step.TILING).load(), at_least(last_task.value - first.value, -1)
                last_task.value, previous = first.value + task, select(previous < task, previous, -1)
                fault = f.call((step + Step.KERNEL).load(), tiling, bases, task, scratch, previous)
                with f.when(fault.differs(0), likely=False):
                    with f.when((job + Job.FAULT).compare_and_swap(0, fault)):
                        (job + Job.FOUND).store(_words(f, scratch).load())
                    (job + Job.STOP).atomic("xchg", 1)
                    f.builder.jump(tasks.exit)  # the task is not counted as done, so no later step can start
                (job + Job.DONE).atomic("add", 1)
                spins.value, spent.value = f.constant(0), spent.value + (step + Step.TASK_COST).load()


@dataclass(frozen=True)
class Caller:
    """`run(job, steps, tickets, rounds, workers, mailboxes, give_way)`: post the job to idle workers, and work on it.

    It returns UNFINISHED after each slice of work, and can be called again. It returns the fault, or 0, when the job is
    done or stopped and no worker holds it.
    """

    data_field_bytes: int = object.__basicsize__
    """Where NumPy's C interface keeps an array's address. Asking in Python takes longer than a short kernel."""

    def emit(self, target: Target) -> Function:
        f = Function(target, 7)
        address, steps, tickets, rounds, workers, mailboxes, give_way = f.arguments
        job, boxes, zero = _words(f, address), _words(f, mailboxes), f.constant(0)
        with f.when((job + Job.STARTED).load().equals(0)):
            fresh = dict.fromkeys((Job.NEXT, Job.DONE, Job.STOP, Job.FAULT, Job.JOINED), zero)
            fresh |= {Job.ROUND: tickets, Job.TICKETS: tickets * rounds}
            for word, value in {Job.STEPS: steps, Job.STARTED: zero + 1, **fresh}.items():
                (job + word).store(value)
            shares = at_most(workers + 1, MOST_SHARES)
            (job + Job.SHARES).store(shares)
            with f.loop(0, shares) as share:
                (job + Job.TAKEN + share * LINE_WORDS).store(zero)
            arrays, bases = (_words(f, (job + word).load()) for word in (Job.ARRAYS, Job.BASES))
            with f.loop(0, (job + Job.ARRAY_COUNT).load()) as number:
                (bases + number).store(_words(f, (arrays + number).load() + self.data_field_bytes).load())
            with f.loop(0, workers) as worker:
                (boxes + worker * LINE_WORDS).compare_and_swap(0, address)
        _work(f, job, zero, give_way, f.constant(_SLICE_COST))
        with f.loop(0, workers) as worker:
            box, spins = boxes + worker * LINE_WORDS, f.variable(0)
            with f.when(box.atomic_load().equals(address)):
                box.compare_and_swap(address, 0)
            with f.forever() as waiting:
                waiting.leave_if(box.atomic_load().differs(address + 1))
                spins.value = spins.value + 1
                _wait_a_moment(f, spins.value, give_way)
        (job + Job.STARTED).store(zero)
        f.finish((job + Job.FAULT).load())
        return f


@dataclass(frozen=True)
class Worker:
    """`serve(mailbox, give_way)`: work on the jobs that arrive, and return when none has for a while."""

    def emit(self, target: Target) -> Function:
        f = Function(target, 2)
        box, give_way, idle = _words(f, f.arguments[0]), f.arguments[1], f.variable(0)
        with f.forever() as serving:
            address = box.atomic_load()
            serving.leave_if(address.equals(0) & (idle.value > _SPINS_BEFORE_SLEEP))
            idle.value = idle.value + 1
            _wait_a_moment(f, idle.value, give_way)
            with f.when(address.differs(0)), f.when(box.compare_and_swap(address, address + 1)):
                job = _words(f, address)
                _work(f, job, (job + Job.JOINED).atomic("add", 1) + 1, give_way, None)
                box.atomic("xchg", 0)
                idle.value = f.constant(0)
        f.finish(0)
        return f


SCHEDULER: tuple[Routine, ...] = (Caller(), Worker())
