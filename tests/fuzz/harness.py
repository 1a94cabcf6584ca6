"""Running seeded cases in worker processes, under caps on memory and time.

A target is a module `target_NAME.py` in this folder, found by being there. It has:

- `SHARE`, its weight among the targets;
- `seeds()`, which returns a list of valid examples, the same each time;
- `case(random, examples, folder)`, which mutates an example and gives it to nputwin. `folder` is empty. The case
  passes if it returns or raises a `nputwin.Error` that is no `InternalError`.
"""

import contextlib
import faulthandler
import functools
import multiprocessing
import pkgutil
import random
import resource
import signal
import tempfile
import traceback
import warnings
from importlib import import_module
from multiprocessing.connection import wait
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import pytest

import nputwin
from nputwin.runtime.program import Program
from tests import guard_pages

CPU_SECONDS = 20
IDLE_SECONDS = 300
"""On the clock, for a case that waits and so uses no processor."""
MORE_MEMORY_BYTES = 2 << 30
"""Address space, beyond what a worker starts with."""
MOST_ITERATIONS = 100
FAILED = "FAILED"


class Failure(NamedTuple):
    place: str
    """The same for failures of one kind."""
    text: str


class _LongLoop(BaseException):
    """A valid model may loop for ever, so that is no hang of nputwin's."""


def targets():
    names = [x.name for x in pkgutil.iter_modules([str(Path(__file__).parent)]) if x.name.startswith("target_")]
    return {name.removeprefix("target_"): functools.partial(import_module, f"tests.fuzz.{name}") for name in names}


@functools.cache
def _examples(target):
    return target.seeds()


def engine(random):
    """Compiling takes a hundred times as long as the rest of a case."""
    return random.choices(["reference", "float64", "compiled"], [92, 4, 4])[0]


def small_run():
    """Loading meets the default limits. A run within those may rightly take hours, so it gets a lower one."""
    return _limit("NPUTWIN_MAX_ELEMENTS", 1 << 20)


@contextlib.contextmanager
def _limit(variable, number):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(variable, str(number))
        yield


def run_case(target, seed, folder):
    run, runs = Program.run, iter(range(MOST_ITERATIONS))

    def counted(*arguments, **options):
        if next(runs, None) is None:
            raise _LongLoop
        return run(*arguments, **options)

    examples = _examples(target)
    with (
        warnings.catch_warnings(action="ignore"),
        _limit("NPUTWIN_MAX_MEMORY_BYTES", MORE_MEMORY_BYTES // 8),
        _limit("NPUTWIN_MAX_NODES", 50_000),
        mock.patch.object(Program, "run", counted),
        guard_pages.in_force(),
    ):
        try:
            target.case(random.Random(seed), examples, folder)
        except nputwin.InternalError:
            raise
        except nputwin.Error:
            return "refused"
        except _LongLoop:
            return "stopped in a long loop"
    return "ran"


def _work(target, seeds, connection, scratch):
    log = (scratch / "log").open("wb")
    faulthandler.enable(log, all_threads=False)
    faulthandler.register(signal.SIGPROF, log, all_threads=False, chain=True)  # and then the signal ends the process
    with contextlib.suppress(FileNotFoundError):
        size = int(Path("/proc/self/statm").read_bytes().split()[0]) * resource.getpagesize() + MORE_MEMORY_BYTES
        resource.setrlimit(resource.RLIMIT_AS, (size, size))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for seed in seeds:
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
        try:
            with tempfile.TemporaryDirectory(dir=scratch) as folder:
                connection.send((run_case(target, seed, Path(folder)), None))
        except Exception as raised:
            error = raised.__cause__ or raised if isinstance(raised, nputwin.InternalError) else raised
            frames = traceback.extract_tb(error.__traceback__)
            last = next((x for x in reversed(frames) if "nputwin" in Path(x.filename).parts), frames[-1])
            text = "".join(traceback.format_exception(error, limit=-5, chain=False))
            connection.send((FAILED, Failure(f"{type(error)} {last.filename}:{last.lineno}", f"{text:.3000}")))


class _Worker:
    def __init__(self, target, seeds, scratch):
        self.seeds, self._scratch = seeds, Path(tempfile.mkdtemp(dir=scratch))
        self.connection, theirs = multiprocessing.Pipe(duplex=False)
        arguments = (target, seeds, theirs, self._scratch)
        self._process = multiprocessing.get_context("fork").Process(target=_work, args=arguments, daemon=True)
        self._process.start()
        theirs.close()

    def end(self):
        """What it was doing when it died, if it did."""
        self._process.kill()
        self._process.join()
        self.connection.close()
        code = self._process.exitcode
        cause = {-signal.SIGPROF: "a hang", -signal.SIGKILL: "a wait without end, or a kill"}.get(
            code, f"a crash ({code})"
        )
        stack = (self._scratch / "log").read_text("utf-8", "replace").splitlines()[:12]
        return Failure(str([cause, *stack[:4]]), "\n".join([cause, *stack]))


def campaign(target, seeds, jobs=1):
    """Yield each seed with its outcome and its `Failure`, if any. A worker that dies is replaced."""
    _examples(target)  # once, before the workers are forked
    with tempfile.TemporaryDirectory(prefix="nputwin-fuzz-") as scratch:
        workers = [_Worker(target, seeds[job::jobs], scratch) for job in range(min(jobs, len(seeds)))]
        while workers:
            ready = wait([worker.connection for worker in workers], IDLE_SECONDS)
            for worker in [x for x in workers if x.connection in ready or not ready]:
                seed, worker.seeds, result = worker.seeds[0], worker.seeds[1:], None
                with contextlib.suppress(EOFError):
                    result = worker.connection.recv() if ready else None
                if result is None or not worker.seeds:
                    workers.remove(worker)
                    failure = worker.end()
                    result = result or (FAILED, failure)
                    workers += [_Worker(target, worker.seeds, scratch)] if worker.seeds else []
                yield seed, *result
