"""What `nputwin repair` was asked for, and its search: made here, and on each worker of a cluster."""

import functools
import runpy
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import onnx

from nputwin.cli.sample_files import Shared
from nputwin.compare.sources.observations import gather_inputs
from nputwin.datasets import cluster
from nputwin.datasets.samples import digest_of, file_digests, find_samples, model_digest
from nputwin.dialects.plugins import load_plugins
from nputwin.dialects.readers import read_model
from nputwin.errors import Error, InvalidInput, Unsupported
from nputwin.formats.dtypes import as_dtype
from nputwin.graph.source import SourceGraph
from nputwin.repair.floats.search import FloatSearch
from nputwin.repair.integers.search import IntegerSearch
from nputwin.repair.scores import Feed, Metric, relative_l2
from nputwin.repair.search import Search
from nputwin.repair.trials import Answers, Trial, Trials

_ONE_AT_A_TIME = threading.Lock()
"""A worker's threads share one search."""


def _metric_in(path: Path) -> Any:
    def blamed(function: Any, *arguments: object) -> Any:
        try:
            return function(*arguments)
        except Exception as error:
            raise InvalidInput(f"{path}: the metric failed: {type(error).__name__}: {error}") from error

    if not callable(function := blamed(runpy.run_path, str(path)).get("error")):
        raise InvalidInput(f"{path}: must define error(expected, found, sample)")
    return lambda *arguments: blamed(lambda: float(function(*arguments)))


def is_onnx(graph: SourceGraph) -> bool:
    return type(graph) is SourceGraph and not any(x.domain == "mindspore" for x in graph.nodes)


@dataclass(frozen=True)
class Job:
    """It is sent to workers, so its paths are absolute."""

    shared: Shared
    source: Path
    storage: str | None
    against: Path | None
    headroom: float
    metric_file: Path | None
    threads: int | None

    def digest(self) -> str:
        files = [path and file_digests(path) for path in (self.source, self.metric_file)]
        other = self.against and model_digest(read_model(self.against))
        return digest_of([version("nputwin"), self.shared.identity(), files, other, self.storage, self.headroom])

    def metric(self) -> Metric:
        return relative_l2 if self.metric_file is None else _metric_in(self.metric_file)

    def feeds(self, graph: SourceGraph) -> list[Feed]:
        given, samples = self.shared.given(graph), find_samples(self.source)[0]
        return [gather_inputs(graph, self.shared.with_sample(sample.path, graph, given), None) for sample in samples]

    def search(self) -> Search:
        load_plugins(self.shared.plugins)
        for path in filter(None, (self.against, self.shared.model.path)):
            if not is_onnx(graph := read_model(path)):
                raise Unsupported(f"{path}: only ONNX can be repaired; `nputwin lower` writes this model so")
        if len(feeds := self.feeds(graph)) < 2:
            raise InvalidInput(
                f"{self.source}: must hold at least two samples, since some are kept to check the result"
            )
        del graph  # and its weights
        arguments = onnx.load(self.shared.model.path, "protobuf"), feeds, self.metric(), self.threads
        try:
            if self.against:
                return IntegerSearch(*arguments, onnx.load(self.against, "protobuf"))
            return FloatSearch(*arguments, as_dtype(self.storage), self.headroom)
        except Error as error:
            raise error._at(str(self.shared.model.path)) from error.__cause__


@functools.lru_cache(1)
def _worker_search(job: Job, digest: str) -> Search:
    if job.digest() != digest:
        raise InvalidInput("it has another release of nputwin, or other files at the same paths")
    return job.search()


def _on_worker(job: Job, digest: str, trial: Trial) -> tuple[Trial, list[float]]:
    with _ONE_AT_A_TIME:
        return trial, _worker_search(job, digest).errors(trial)


def _killer(trial: Trial) -> Any:
    raise InvalidInput("every worker that took one of the trials died")


@contextmanager
def trials_of(job: Job, search: Search, journal: Path, scheduler: str | None) -> Iterator[Trials]:
    """The journal is removed once the search has ended by itself."""
    with ExitStack() as stack:
        digest, client = job.digest(), None if scheduler is None else stack.enter_context(cluster.connected(scheduler))

        def answer(trials: Sequence[Trial]) -> Answers:
            if client is None:
                return ((trial, search.errors(trial)) for trial in trials)
            return cluster.results(client, functools.partial(_on_worker, job, digest), trials, _killer)

        yield Trials(answer, journal, digest)
    journal.unlink(missing_ok=True)
