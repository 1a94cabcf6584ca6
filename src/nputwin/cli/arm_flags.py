"""The flags of Arm's `tosa_reference_model`, and its exit statuses.

It uses argparse, since Typer takes long to import.
"""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from nputwin.cli.output import printable
from nputwin.compare.sources.dumps.npy import read_npy
from nputwin.compare.sources.dumps.stored import reading
from nputwin.dialects.tosa.reader import TosaGraph
from nputwin.dialects.tosa.tensors import as_arm_stores, scale_of
from nputwin.errors import Error, InvalidInput
from nputwin.files import write_files
from nputwin.formats.dtypes import Array
from nputwin.tosa._bounds import with_bounds
from nputwin.tosa._descriptor import NEEDED, Descriptor
from nputwin.tosa._evaluation import Evaluation, Verdict

_BAD_FLAG = 1
_NOT_JUDGED = 3
"""Where Arm's model aborts. Its runner would count status 2 as a negative test passed."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(_BAD_FLAG, f"error: {printable(message)}\n")


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *others: object, **more: object) -> NoReturn:
        from importlib.metadata import version  # slow to import

        print(f"nputwin {version('nputwin')}, for TOSA 1.0 and the draft of 1.1")
        parser.exit()


def _listed(text: str) -> list[str]:
    return text.split(",") if text else []


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="nputwin-tosa",
        description="Run a TOSA graph, with the flags of Arm's tosa_reference_model.",
        epilog="Exit status: 0 valid, 1 unpredictable or a bad flag, 2 error, 3 the graph could not be judged.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("--test_desc", type=Path, default="desc.json", metavar="FILE", help="the test's descriptor (desc.json)")
    add("--flatbuffer_dir", type=Path, metavar="DIR", help="of the graph, inputs and variables (the descriptor's)")
    add("--output_dir", type=Path, metavar="DIR", help="of the outputs (the descriptor's)")
    add("--tosa_file", metavar="FILE", help="the graph; this and the next six replace the descriptor's keys")
    for prefix, role in (("ifm", "inputs"), ("ofm", "outputs"), ("variable", "variables")):
        add(f"--{prefix}_name", type=_listed, action="extend", metavar="A,B", help=f"the names of the {role}")
        add(f"--{prefix}_file", type=_listed, action="extend", metavar="A,B", help="their .npy files")
    add("--tosa_level", choices=("EIGHTK", "NONE"), default="EIGHTK", help="the limits to check (EIGHTK)")
    for flags, default, meaning in (
        (("-p", "--precise_mode"), 0, "compute and write floats as float64"),
        (("--eval",), 1, "run the graph"),
        (("--validate_only",), 0, "check the graph without reading inputs"),
        (("--output_tensors",), 1, "write the outputs"),
        (("--initialize_variable_tensor_from_numpy",), 0, "read the variables' files first"),
    ):
        add(*flags, type=int, choices=(0, 1), default=default, help=f"{meaning} ({default})")
    add("--custom_op_lib_path", action="append", default=[], metavar="FILE", help="a plug-in: Python or a library")
    add("--engine", choices=("compiled", "reference"), default="compiled", help="not one of Arm's flags (compiled)")
    add("--threads", type=int, metavar="N", help="not one of Arm's flags (all processors)")
    add("-v", "--version", action=_Version, nargs=0, help="show the version and exit")
    ignored = parser.add_argument_group("accepted, with no effect").add_argument
    ignored("--terminate_early", nargs="?", metavar="")
    for names in ("--operator_fbs", "--dump_intermediates", "--fp_format", "-i --input_tensor_file"):
        ignored(*names.split(), metavar="X")
    for names in ("-l --loglevel", "-d --debugmask", "-o --logfile"):
        ignored(*names.split(), metavar="X")
    return parser


def _with_scales(graph: TosaGraph, files: list[tuple[str, str]]) -> list[tuple[str, str]]:
    """The scales of a block-scaled tensor lie beside it, in NAME_scale.npy."""
    scaled = [(name, Path(file)) for name, file in files if name in graph.declared and graph.declared[name].is_scaled]
    return files + [(scale_of(name), str(path.parent / f"{path.stem}_scale{path.suffix}")) for name, path in scaled]


def _run(flags: argparse.Namespace) -> None:
    keys = (*NEEDED, "variable_name", "variable_file")
    test = Descriptor(flags.test_desc, {key: value for key in keys if (value := getattr(flags, key)) is not None})
    source, target = (folder or flags.test_desc.parent for folder in (flags.flatbuffer_dir, flags.output_dir))
    evaluation = Evaluation(
        source / test.tosa_file,
        flags.tosa_level,
        bool(flags.precise_mode),
        flags.engine,
        flags.threads,
        flags.custom_op_lib_path,
    )
    if flags.validate_only or not flags.eval:
        return
    graph = evaluation.graph
    variables = {name: variable for variable in graph.variables for name in variable.names if name}
    for role, files, known in (("output", test.outputs, graph.results), ("variable", test.variables, variables)):
        for name, _ in files:
            if name not in known:
                raise InvalidInput(f"{graph.origin}: has no {role} {name!r}; it has {list(known)}")
    given = _with_scales(graph, test.inputs)
    if flags.initialize_variable_tensor_from_numpy:
        given += [(variables[name].before, file) for name, file in test.variables]
    feed = {}
    for name, file in given:
        if name in feed:
            raise InvalidInput(f"input {name!r} is given twice")
        with reading(source / file):
            feed[name] = read_npy(source / file, keeps_raw=True)
    results = evaluation.run(feed)
    named = {target / file: name for name, file in _with_scales(graph, test.outputs)}
    named |= {source / file: variables[name].after for name, file in test.variables}
    written: dict[Path, Array] = {path: as_arm_stores(results[x], graph.declared[x]) for path, x in named.items()}
    if flags.precise_mode and test.needs_bounds:
        pairs = with_bounds(graph, evaluation.inputs(feed), results)
        for name, file in test.outputs:
            path = target / file
            written[path], written[path.with_name(f"bounds_{path.name}")] = pairs.get(name, (results[name],) * 2)
    if flags.output_tensors:
        write_files(written, "an array")


def main(arguments: Sequence[str] | None = None) -> int:
    flags = _parser().parse_args(arguments)
    try:
        _run(flags)
    except Verdict as verdict:
        print(f"error: {printable(verdict)}", file=sys.stderr)
        print(f"Graph result: {verdict.status.name.removeprefix('TOSA_')}.", file=sys.stderr)
        return int(verdict.status)
    except (Error, OSError, MemoryError, UnicodeError) as error:
        print(f"error: {printable(error)}", file=sys.stderr)
        return _NOT_JUDGED
    return 0
