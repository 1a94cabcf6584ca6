"""Taking a command through a folder of samples, here or on a cluster."""

import functools
import sys
import threading
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

from nputwin.cli.output import printable
from nputwin.compare.report.wording import counted, listed
from nputwin.datasets import cluster
from nputwin.datasets.samples import (
    FORMAT_VERSION,
    Sample,
    Summary,
    digest_of,
    file_digests,
    find_samples,
    stored_or_made,
    sweep,
)
from nputwin.errors import Error, InvalidInput
from nputwin.files import staging_in
from nputwin.graph.limits import within_resources

Work = Callable[[Sample, Path], Summary]
"""Writes a sample's results into a folder."""

_ONE_AT_A_TIME = threading.Lock()
"""A worker's threads share one loaded model, and a comparison keeps state in it."""


class Job(Protocol):
    """A command's arguments. It is hashable and is sent to workers, so its paths are absolute."""

    def identity(self) -> object:
        """As JSON, all that decides a result apart from the sample."""

    def load(self) -> Work: ...


class Outcome(NamedTuple):
    name: str
    status: Literal["done", "kept", "bad"]
    summary: Summary


@dataclass(frozen=True)
class _Batch:
    job: Job
    digest: str
    folders: tuple[Path, ...]
    """Where the results go, and then any others that get a sub-folder for each sample."""


def _digest(job: Job) -> str:
    return digest_of([version("nputwin"), job.identity()])


@functools.lru_cache(1)
def _worker_work(batch: _Batch) -> Work:
    if _digest(batch.job) != batch.digest:
        raise InvalidInput("it has another release of nputwin, or other files at the same paths")
    if not batch.folders[0].is_dir():
        raise InvalidInput(f"it does not see the folder {batch.folders[0]}")
    return batch.job.load()


def _on_worker(batch: _Batch, sample: Sample) -> Outcome:
    with _ONE_AT_A_TIME:
        return _outcome(batch, _worker_work(batch), sample)


def _outcome(batch: _Batch, work: Work, sample: Sample) -> Outcome:
    folder, *beside = (path / sample.name for path in batch.folders)
    try:
        with within_resources():
            source = digest_of([batch.digest, sample.path.name, file_digests(sample.path)])
            summary, is_kept = stored_or_made(folder, source, functools.partial(work, sample), beside)
    except (Error, OSError) as error:
        return Outcome(sample.name, "bad", {"error": str(error)})
    return Outcome(sample.name, "kept" if is_kept else "done", summary)


def _killer(sample: Sample) -> Outcome:
    return Outcome(sample.name, "bad", {"error": "every worker that took it died"})


def process(job: Job, source: Path, folders: Sequence[Path], scheduler: str | None) -> list[Outcome]:
    """Every sample's outcome, in order of name. A bad one is reported as soon as it is met."""
    samples, others = find_samples(source)
    for position, folder in enumerate(folders):
        for other in (source, *folders[:position]):
            if folder.resolve().is_relative_to(other.resolve()):
                raise InvalidInput(f"{folder}: must be outside {other}, whose sub-folders stand for samples")
    batch = _Batch(job, _digest(job), tuple(folder.absolute() for folder in folders))
    work = job.load()  # with a cluster too, so that a bad model is one error
    if others:
        warnings.warn(f"{source}: these are not samples: {listed(map(repr, others))}", stacklevel=1)
    with staging_in(folders[0], "the results"):  # a folder that cannot be written is one error too
        pass
    if scheduler is None:
        outcomes = _gather((_outcome(batch, work, sample) for sample in samples), len(samples))
    else:
        del work
        with cluster.connected(scheduler) as client:
            results = cluster.results(client, functools.partial(_on_worker, batch), samples, _killer)
            outcomes = _gather(results, len(samples))
    sweep(folders[0])
    return sorted(outcomes, key=lambda outcome: outcome.name)


def _gather(outcomes: Iterable[Outcome], count: int) -> list[Outcome]:
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    gathered = []
    columns, console = (*Progress.get_default_columns(), MofNCompleteColumn()), Console(stderr=True, soft_wrap=True)
    with Progress(*columns, console=console, transient=True, disable=not sys.stderr.isatty()) as progress:
        for outcome in progress.track(outcomes, count, description="Samples"):
            if outcome.status == "bad":
                print(printable(f"error: sample {outcome.name!r}: {outcome.summary['error']}"), file=sys.stderr)
            gathered.append(outcome)
    return gathered


def as_json(outcomes: Sequence[Outcome], folder: Path) -> dict[str, Any]:
    samples = [{"name": x.name, "status": x.status, **x.summary} for x in outcomes]
    return {"format_version": FORMAT_VERSION, "folder": str(folder), "samples": samples}


def print_counts(outcomes: Sequence[Outcome], folder: Path) -> None:
    counts = Counter(outcome.status for outcome in outcomes)
    parts = f"{counts['done']:,} done, {counts['kept']:,} kept from before, {counts['bad']:,} bad"
    print(printable(f"{counted(len(outcomes), 'sample')}: {parts}. Results are in {folder}"))
    if counts["bad"]:
        print(f"Bad: {listed(repr(x.name) for x in outcomes if x.status == 'bad')}")


def exit_status(outcomes: Sequence[Outcome]) -> int:
    if any(outcome.status == "bad" for outcome in outcomes):
        return 2
    return int(any(outcome.summary.get("first_fault") is not None for outcome in outcomes))
