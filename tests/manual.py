"""Running the examples of one page of the manual, in order, in a folder that holds the files they mention."""

import contextlib
import doctest
import io
import os
import re
import runpy
import shlex
import struct
import subprocess
import sys
import textwrap
import tomllib
import types
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name
from typing import NamedTuple
from unittest import mock

import numpy as np
import onnx

import nputwin
from nputwin.dialects import custom
from tests.compare.device_files import write_device_dump
from tests.mindspore import writer as mindspore
from tests.support import parse
from tests.tflite.writer import T, single
from tests.tosa.writer import Block

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
FENCE = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
NOT_CODE = ("text", "json", "toml", "csv")


class Example(NamedTuple):
    language: str
    text: str
    line: int


def examples(page):
    text = page.read_text("utf-8")
    found = [Example(x[2], textwrap.dedent(x[3]), text.count("\n", 0, x.start(3))) for x in FENCE.finditer(text)]
    return [example for example in found if example.language not in NOT_CODE]


def _execute(page, example, names):
    exec(compile("\n" * example.line + example.text, str(page), "exec"), names)


def _save_tosa(folder, x, op, **attributes):
    block = Block()
    block.tensors = {name: {"name": name, "type": "FP32", "shape": list(x.shape), "data": b""} for name in "xy"}
    block.feed = {"x": x}
    block.add(op, ["x"], ["y"], **attributes)
    folder.mkdir(exist_ok=True)
    block.returning("y").save(folder)
    return block.serialise()


def _prepare(page, names):
    """The model and the input of the first run, the same as TOSA, and what a page takes for granted."""
    first = ROOT / "docs/first-run.md"
    if page != first:
        _execute(first, examples(first)[0], names)
        names["nputwin"] = nputwin
    x = names.get("x", np.ones(1, np.float32))
    for folder in ("examples", "src", "scripts"):
        Path(folder).symlink_to(ROOT / folder)
    if page.name == "custom-operators.md":
        attributes = {"domain_name": "example", "operator_name": "Scale", "implementation_attrs": struct.pack("<f", 2)}
        _save_tosa(Path(), x, "CUSTOM", **attributes)
    elif page != first:
        _save_tosa(Path(), x, "ABS")
        Path("model.tosa").write_bytes(_save_tosa(Path("test"), x, "ABS"))
    if page.name == "architecture.md":  # it quotes that module
        names |= {
            name: x for name, x in vars(resolve_name("nputwin.dialects.ascend.llm.norms")).items() if name[0] != "_"
        }
    if page.name == "guides.md":  # a device that leaves out the last Relu
        tensors = {"x": x, "product": np.float16([[3, -1], [-1, 3]]), "y": np.float16([[3, -1], [-1, 3]])}
        write_device_dump(Path("device-dump"), names["model"], tensors).rename("graph.json")
    if page.name in ("repair.md", "README.md"):
        Path("samples").mkdir()
        for number in range(4):
            np.savez(f"samples/{number}.npz", x=x + number)
        shape = list(x.shape)  # a quantiser takes only standard operators
        onnx.save(
            parse(f"(float{shape} x) => (float{shape} y) {{ y = MatMul(x, w) }}", w=np.eye(shape[-1], dtype="f")),
            "model.onnx",
        )
        import_module("tests.models.conversions").convert("model.onnx", "int8.onnx", "QDQ", [{"x": x}, {"x": x + 3}])
    if page.name == "README.md":
        Path("dump").mkdir()
        np.save("dump/x.npy", x)
        np.save("dump/y.npy", nputwin.InferenceSession("model.onnx").run(None, {"x": x})[0])
    if page.name == "tflite.md":
        Path("model.tflite").write_bytes(
            single("ABS", [T("float32", x.shape, is_fed=True)], [T("float32", x.shape)]).serialise()
        )
    if page.name == "mindspore.md":
        Path("model.ms").write_bytes(mindspore.serialise(mindspore.one_node("Abs", x)[0]))
    if page.name == "sip.md":
        names |= {name: np.ones(4, np.complex64) for name in ("x", "y", "spectrum")}
        names |= {name: np.eye(2, dtype=np.complex64) for name in "ab"}


def _check_without_running(words):
    """For commands that would install, need a vendor's kit, or run the tests inside a test. True if it is one."""
    match words:
        case ["make", *_]:
            subprocess.run([*words, "--dry-run"], cwd=ROOT, check=True, capture_output=True)
        case ["pip", *rest] | ["python", "-m", "pip", *rest]:
            extras = [x for listed in re.findall(r"\[(.*?)\]", " ".join(rest)) for x in listed.split(",")]
            assert set(extras) <= PROJECT["optional-dependencies"].keys()
        case ["pytest", *rest]:
            assert all((ROOT / word).exists() for word in rest if "/" in word)
        case ["python", "-m", module, *_] if module.startswith(("tests", "benchmarks")):
            assert find_spec(module)
        case ["python", "-m", "nputwin.compat", name, *_]:  # the program is the reader's own
            assert find_spec(f"nputwin.compat.{name}")
        case ["atc", *options]:  # Huawei's compiler: the files that it would read must be there
            assert all(Path(option.partition("=")[2]).exists() for option in options if "=" in option)
        case _:
            return False
    return True


def _run_command(line):
    """Returns what it printed. Python programs run in this process, since starting one takes a second."""
    words, settings = shlex.split(line, comments=True), {}
    while words and re.match(r"\w+=", words[0]):
        settings.update([words.pop(0).split("=", 1)])
    if not words or _check_without_running(words):
        return ""
    output, status = io.StringIO(), 0
    try:
        with (
            contextlib.redirect_stdout(output),
            mock.patch.dict(os.environ, settings),
            mock.patch.dict(custom.DIALECTS, clear=True),  # a command knows nothing of the page's Python
            mock.patch.object(os, "_exit", sys.exit),  # nputwin-tosa would end this process with its own
        ):
            if words[0] in PROJECT["scripts"]:
                sys.argv = words
                resolve_name(PROJECT["scripts"][words[0]])()
            elif words[0] == "python" and words[1].endswith(".py"):
                sys.argv = words[1:]
                runpy.run_path(words[1], run_name="__main__")
            else:
                assert words[0] == "cc", f"the manual's test does not know how to run {line!r}"
                subprocess.run(words, check=True)
    except SystemExit as stopped:
        status = stopped.code or 0
    found_a_fault = words[:2] == ["nputwin", "compare"] and status == 1
    assert not status or found_a_fault, f"{line!r} exited with {status}"
    return output.getvalue()


def _run_shell(example, has_gpu):
    """A `console` block has prompts, and what follows each is the output, where `...` stands for anything."""
    text = example.text.replace("\\\n", " ")
    steps = re.split(r"^\$ ", text, flags=re.MULTILINE)[1:] if example.language == "console" else text.splitlines()
    assert steps and example.language in ("sh", "console"), f"line {example.line}: name the block's language"
    for line, _, shown in (step.partition("\n") for step in steps):
        if has_gpu or "--device cuda" not in line:
            printed = _run_command(line)
            flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
            assert not shown or doctest.OutputChecker().check_output(shown, printed, flags), f"{line}:\n{printed}"


def _run_the_planted_fault(example):
    """On the files of the example that plants it. Its figures depend on the order of NumPy's sums."""
    subprocess.run([sys.executable, ROOT / "examples/find_fault.py", "planted"], check=True, capture_output=True)
    command, verdict, figures = example.text.split("\n", 2)
    figures = re.sub(r"(?<![\w.])-?[0-9][0-9.,e-]*", "...", figures)
    with contextlib.chdir("planted"):
        _run_shell(example._replace(text=f"{command}\n{verdict}\n{figures}"), False)


def _try_the_new_family(module):
    from nputwin.runtime.cpu import engine
    from tests.support import one_node

    kernels = engine.cpu_kernels(False)
    engine.cpu_kernels = lambda *options: kernels._replace(families=(module, *kernels.families))
    for length in (0, 1, 37):
        x = np.sqrt(np.arange(length, dtype=np.float32))
        model, feed = one_node("CumSum", {"x": x, "axis": np.array(0)}, constants=["axis"])
        session = nputwin.InferenceSession(model)
        np.testing.assert_array_equal(session.run(None, feed)[0], np.cumsum(x), strict=True)
    assert module.NAME in session.explain(feed)


def run_page(page, folder):
    """Call it in a process of its own: examples register operators, and it changes the working folder."""
    os.chdir(folder)
    module = sys.modules["page"] = types.ModuleType("page")
    _prepare(page, vars(module))
    has_gpu = find_spec("cupy") is not None and _has_gpu()
    for example in examples(page):
        if example.language == "console" and page.name == "compare.md":
            _run_the_planted_fault(example)
        elif example.language != "python":
            _run_shell(example, has_gpu)
        elif has_gpu or 'device="cuda"' not in example.text:
            _execute(page, example, vars(module))
    if page.name == "adding-a-kernel.md":
        _try_the_new_family(module)


def _has_gpu():
    try:
        nputwin.InferenceSession("model.onnx", device="cuda")
    except nputwin.Error:
        return False
    return True
