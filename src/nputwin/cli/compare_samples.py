"""`nputwin compare --samples`."""

from dataclasses import dataclass
from pathlib import Path

from nputwin.cli import samples
from nputwin.cli.files import write_reports
from nputwin.cli.options import Storage
from nputwin.cli.output import print_json, print_table, printable
from nputwin.cli.sample_files import Shared
from nputwin.compare import api
from nputwin.compare.interpreter import Stepper
from nputwin.compare.prediction import keep_dtype_list, predict
from nputwin.compare.report import samples as report
from nputwin.compare.report import wording
from nputwin.compare.results import Result
from nputwin.compare.sources.dumps import atc
from nputwin.compare.sources.dumps.dump import open_dump
from nputwin.compare.sources.dumps.names import Names
from nputwin.compare.sources.dumps.stored import reading
from nputwin.compare.sources.observations import gather_inputs
from nputwin.datasets.samples import Sample, Summary, file_digests, model_digest
from nputwin.dialects.plugins import load_plugins
from nputwin.dialects.readers import read_model
from nputwin.errors import InvalidInput
from nputwin.files import create, json_bytes
from nputwin.formats.dtypes import as_dtype
from nputwin.formats.precision import Precision

_MOST_ROWS = 10


def precision_of(storage: Storage | None, saturate: bool) -> Precision:
    return Precision(storage=None if storage is None else as_dtype(storage.value), saturate=saturate)


@dataclass(frozen=True)
class Job:
    shared: Shared
    against: str | None
    """A runtime, or a second model's absolute path. With None, each sample is a dump, or the inputs of a prediction."""
    storage: Storage | None
    saturate: bool
    atc_graph: Path | None

    def identity(self) -> object:
        other = self.against
        if other is not None and other not in api.RUNTIMES:
            other = model_digest(read_model(other))
        atc_graph = self.atc_graph and file_digests(self.atc_graph)
        return ["compare", self.shared.identity(), other, self.storage, self.saturate, atc_graph]

    def load(self) -> samples.Work:
        precision = precision_of(self.storage, self.saturate)
        may_predict = self.against is None and self.storage is not None and self.atc_graph is None
        if not may_predict:
            api.check_options(self.against or "", precision, self.atc_graph, self.against is None)
        load_plugins(self.shared.plugins)
        stepper = Stepper(read_model(self.shared.model))
        given = self.shared.given(stepper.graph)
        if self.atc_graph is not None:  # a bad one is one error
            with reading(self.atc_graph):
                atc.AtcGraph(self.atc_graph, Names(stepper.graph))

        def result_of(path: Path) -> Result:
            graph = stepper.graph
            if self.against is not None:
                inputs = self.shared.with_sample(path, graph, given)
                return api.prepare(stepper, self.against, inputs, precision, self.atc_graph).run(self.against)
            if (
                precision.storage is not None
                and may_predict
                and not any(map(open_dump(path, graph).__contains__, stepper.writers))
            ):
                inputs = gather_inputs(graph, self.shared.with_sample(path, graph, given), None)
                return predict(stepper, inputs, precision.storage, self.saturate)
            return api.prepare(stepper, str(path), given, precision, self.atc_graph).run(str(path))

        def work(sample: Sample, folder: Path) -> Summary:
            create(folder / "result.json", json_bytes((result := result_of(sample.path)).as_json(), 2))
            return report.summary_of(result)

        return work


def compare_samples(
    job: Job,
    source: Path,
    folder: Path,
    scheduler: str | None,
    html: Path | None,
    keep_dtype: Path | None,
    as_json: bool,
) -> int:
    """The exit status. The list of nodes to keep has each that breaks on any sample."""
    outcomes = samples.process(job, source, [folder], scheduler)
    summaries, model = {x.name: x.summary for x in outcomes}, job.shared.model
    written = {html: report.html_page(summaries, model.path, folder)} if html else {}
    if keep_dtype:
        if lacking := [name for name, x in summaries.items() if "keep_dtype" not in x]:
            raise InvalidInput(f"--keep-dtype needs a prediction for each sample, but {lacking[0]!r} has none")
        broken = {name for x in summaries.values() for name in x["keep_dtype"]}
        written[keep_dtype] = keep_dtype_list(
            [x for x in read_model(model).nodes if x.label in broken], str(model.path)
        )
    write_reports(written)
    groups = report.grouped(summaries)
    if as_json:
        print_json(samples.as_json(outcomes, folder) | {"verdicts": [group._asdict() for group in groups]})
        return samples.exit_status(outcomes)
    if groups:
        rows = ((f"{len(x.samples):,}", x.verdict, wording.listed(x.samples)) for x in groups[:_MOST_ROWS])
        print_table(("samples", "verdict", "names"), rows)
        if len(groups) > _MOST_ROWS:
            print(f"and {len(groups) - _MOST_ROWS} more, which --json shows")
        print()
    samples.print_counts(outcomes, folder)
    for path in written:
        print(f"Wrote {printable(path)}")
    return samples.exit_status(outcomes)
