"""What `--against` may name, predictions, the files that are written, and refusals."""

import csv
import html
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from nputwin.compare.error_map import error_map
from nputwin.compare.metrics import measure
from nputwin.compare.report.page import html_page
from nputwin.compare.results import Cause, Fault, Result, Row
from nputwin.formats import dtypes
from scripts.report_picture import CHROMIUM, ROOT, browse
from tests.support import parse
from tests.tosa.writer import single

RANDOM = np.random.default_rng(1)
X, W = RANDOM.standard_normal((16, 32), np.float32), RANDOM.standard_normal((32, 32), np.float32) / 6
DENSE = "(float[16, 32] x) => (y) { a = MatMul(x, w) b = Relu(a) y = MatMul(b, v) }"
FED = ("-i", "x=x.npy")


def named(model):
    for node in model.graph.node:
        node.name = f"/{node.output[0]}/{node.op_type}"
    return model


@pytest.fixture(autouse=True)
def _input(compare):
    np.save("x.npy", X)


@pytest.mark.parametrize("against", ["compiled", "reference", "float64", "onnxruntime"])
def test_another_runtime_gives_every_tensor(compare, against):
    result = compare(parse(DENSE, w=W, v=W.T), "--against", against, *FED)
    assert [(row["tensor"], row["verdict"]) for row in result["rows"]] == [(name, "ok") for name in "aby"]
    assert (result["by_tensor"]["y"]["accumulated"]["max_absolute"] > 1e-12) == (against != "float64")


def test_an_engine_runs_as_the_narrow_type(compare, engine):
    model, arguments = parse(DENSE, w=W * 1e5, v=W.T), ("--against", engine, "--as", "float16", *FED)
    assert compare(model, *arguments)["causes"] == ["overflow"]
    assert compare(model, *arguments, "--saturate")["causes"] == ["saturation"]


def test_a_tosa_model_runs_on_an_engine_but_not_on_onnx_runtime(compare, engine):
    model = single("SIGMOID", [X], "FP32", X.shape).serialise()
    assert [row["verdict"] for row in compare(model, "--against", engine, "-i", "t0=x.npy")["rows"]] == ["ok"]
    status, _, errors = compare(model, "--against", "onnxruntime", "-i", "t0=x.npy", text=True)
    assert status == 2 and "nputwin lower" in errors


@pytest.mark.parametrize(
    ("code", "precision"), [(2, "int8"), (34, "hifloat8"), (36, "float8_e4m3fn"), (41, "float4_e1m2")]
)
def test_every_quantised_format_can_be_compared(compare, engine, code, precision):
    quantiser = f'npu.DequantSwigluQuant<quant_mode = "dynamic", dst_type = {code}>'
    model = parse(f"(float[16, 32] x) => (y, s) {{ h = Cast<to = 16>(x) y, s = {quantiser}(h) }}")
    rows = compare(model, "--against", engine, *FED)["rows"]
    assert [(row["precision"], row["verdict"]) for row in rows[:2]] == [("bfloat16", "ok"), (precision, "ok")]


def test_a_second_model_is_matched_by_its_tensors_names(compare):
    onnx.save(parse(DENSE, w=W, v=W), "other.onnx")
    assert compare(parse(DENSE, w=W, v=W.T), "--against", "other.onnx", *FED)["first_fault"] == "y"


@pytest.mark.parametrize(("calibration", "first"), [(1, None), (0.4, "b")])
def test_a_quantised_model_may_round_but_not_clip(compare, calibration, first):
    """The quantiser's range stands for the Relu, as ONNX Runtime's tool writes it."""
    scales = {"s": np.float32((X @ W).max() * calibration / 255), "t": np.float32(abs(W).max() / 127)}
    text = """(float[16, 32] x) => (y) { w = DequantizeLinear(codes, t) b = MatMul(x, w) q = QuantizeLinear(b, s)
        d = DequantizeLinear(q, s) y = MatMul(d, v) }"""
    onnx.save(parse(text, codes=np.rint(W / scales["t"]).astype(np.int8), v=W.T, **scales), "other.onnx")
    result = compare(parse(DENSE, w=W, v=W.T), "--against", "other.onnx", *FED)
    assert (result["first_fault"], result["quantised_bits"]) == (first, 8)
    assert result["causes"] == (["saturation"] if first else [])


NORM = """(float[16, 32] x) => (y) {
    a = Mul(x, k) s = Mul(a, a) m = ReduceMean(s, axes) r = Sqrt(m) n = Div(a, r) y = Tanh(n) }"""


@pytest.mark.parametrize(
    ("factor", "options", "kind", "kept"),
    [
        (1, ["float16"], None, ""),
        (1000, ["float16"], "overflow", "/s/Mul\n/m/ReduceMean\n/r/Sqrt\n"),
        (1000, ["float16", "--saturate"], "saturation", "/s/Mul\n/m/ReduceMean\n/r/Sqrt\n"),
        (1e-4, ["float16"], "underflow", "/s/Mul\n/m/ReduceMean\n/r/Sqrt\n"),
        (1000, ["bfloat16"], None, ""),
    ],
)
def test_a_prediction_lists_the_nodes_that_mend_the_output_when_kept_wide(compare, factor, options, kind, kept):
    model = named(parse(NORM, k=np.float32(factor), axes=np.int64([1])))
    result = compare(model, *FED, "--keep-dtype", "keep.cfg", "--html", "page.html", "--as", *options)
    assert result["causes"] == ([kind] if kind else []) and Path("keep.cfg").read_text() == kept
    (output,) = result["output_errors"]
    assert output["kept"]["relative_l2"] < 0.01 and (float(output["narrow"]["relative_l2"]) > 0.1) == bool(kind)


def test_a_predicted_error_is_that_of_numpys_float16(compare):
    result = compare(parse("(float[16, 32] x) => (y) { a = Mul(x, x) y = Add(a, x) }"), *FED, "--as", "float16")
    x, exact = X.astype(np.float16), X.astype(float) ** 2 + X
    assert result["output_errors"][0]["narrow"]["max_absolute"] == abs(x * x + x - exact).max()


def test_bfloat16_is_predicted_to_lose_a_large_angle(compare):
    model = parse("(float[16, 32] x) => (y) { a = Mul(x, k) y = Sin(a) }", k=np.float32(500))
    assert compare(model, *FED, "--as", "bfloat16")["causes"] == ["lost_digits"]
    assert compare(model, *FED, "--as", "bfloat16", "--keep-dtype", "keep.cfg", text=True)[0] == 1
    assert Path("keep.cfg").read_text() == "Sin_1\n"  # as ATC names a node that has no name


@pytest.mark.parametrize(
    ("arguments", "fragment"),
    [
        ([], "--against"),
        (["--against", "nowhere"], "no file 'nowhere'"),
        (["--against", "reference"], "input 'x'"),
        (["--against", "reference", "-i", "z=x.npy"], "no input 'z'"),
        (["--against", "inputs.npz"], "unmatched: other"),
        (["--against", "other.npz"], "missing from the dump"),
        (["--against", "ints.npz"], "'y' holds int32"),
        (["--against", "inputs.npz", "--as", "float16", "--saturate"], "--saturate"),
        (["--against", "onnxruntime", "--as", "float16", *FED], "leave out --as"),
        (["--against", "reference", "--keep-dtype", "k", *FED], "without --against"),
        (["--against", "reference", "--atc-graph", "g.json", *FED], "not a dump"),
        (["--against", "reference", "--html", "x.npy/page.html", *FED], "cannot be written"),
        (["--as", "float16", "--extract", "case", *FED], "--extract needs"),
    ],
)
def test_bad_input_gets_one_message(compare, arguments, fragment):
    np.savez("inputs.npz", x=X, other=X)
    np.savez("other.npz", y=X)
    np.savez("ints.npz", x=X, y=X.astype(np.int32))
    status, output, errors = compare(parse(DENSE, w=W, v=W), *arguments, text=True)
    assert (status, output) == (2, "") and errors.startswith("error: ") and fragment in errors


HOSTILE = "=</title></td><script>document.title='run'</script>\x1b[2J"


def write_reports(compare):
    model = named(parse(DENSE, w=W, v=W))
    model.graph.node[1].name, a = HOSTILE, X @ W
    tensors = {"x": X, "a": a, "b": abs(a), "y": abs(a) @ W, "stray": X}
    return compare(model, "--html", "page.html", "--csv", "rows.csv", text=True, **tensors)


def test_a_name_stays_text_everywhere(compare):
    status, output, _ = write_reports(compare)
    assert status == 1 and "\x1b" not in output and "Matched nothing in the model: 'stray'" in output
    page = Path("page.html").read_text()
    assert page.count("<script>") == 1 and not re.search("https?:|src=|href=", page)
    with open("rows.csv", newline="") as file:
        rows = list(csv.DictReader(file))
    assert (rows[1]["node"], rows[1]["verdict"]) == (f"'{HOSTILE}", "fault")
    assert float(rows[1]["own_max_absolute"]) == pytest.approx(-(X @ W).min())


@pytest.mark.skipif(CHROMIUM is None, reason="needs chromium on the PATH")
def test_the_page_sorts_and_filters_in_a_browser(compare, tmp_path):
    write_reports(compare)
    user = """<script>
    const shown = () => [...document.querySelectorAll("#tensors tbody tr")].filter(row => row.offsetHeight)
        .map(row => row.cells[1].textContent);
    const seen = [document.title], box = document.querySelector("input");
    const button = [...document.querySelectorAll("th button")].find(x => x.textContent === "absolute");
    button.click(); seen.push(shown()[0]); button.click(); seen.push(shown().at(-1));
    box.value = "matmul /Y/"; box.dispatchEvent(new Event("input")); seen.push(shown());
    document.body.textContent = JSON.stringify(seen);
    </script></body>"""
    page = tmp_path / "page.html"
    page.write_text(page.read_text("utf-8").replace("</body>", user), "utf-8")
    title, *seen = json.loads(html.unescape(re.search("<body>(.*)</body>", browse(page, "--dump-dom"), re.S)[1]))
    assert title.startswith("model.onnx: First fault") and seen == [HOSTILE, HOSTILE, ["/y/MatMul"]]


@pytest.mark.skipif(CHROMIUM is None, reason="needs chromium on the PATH")
def test_a_page_of_5000_nodes_opens_at_its_one_finding(tmp_path):
    wrong, fine = np.zeros((2, 40, 6), bool), measure(np.ones(1), np.ones(1), dtypes.float16)
    wrong[:, 32:] = True
    fault = Fault(96, None, [Cause("tail_block", "a tail")], [], [], map=error_map(wrong))
    rows = [
        Row(
            f"n{n}",
            "Add",
            f"t{n}",
            "float16",
            wrong.shape,
            "ok",
            fine,
            module=f"layers.{n // 50}.part{n % 50}",
            range=(-1, 6e4),
        )
        for n in range(5000)
    ]
    for row in rows[107::50]:
        row.verdict, row.fault = "fault", fault
    user = """<script>
    const shown = selector => [...document.querySelectorAll(selector)].filter(x => x.checkVisibility());
    const seen = [shown("h2")[1].textContent, shown(".leaf").map(x => x.firstChild.data.trim())];
    seen.push(shown("#tensors tbody tr").length, shown(".map text").map(x => x.textContent), shown("dd .near").length);
    document.getElementById("more").click(); seen.push(shown("#tensors tbody tr").length);
    const box = document.querySelector("input"); box.value = "layers.99.part49"; box.dispatchEvent(new Event("input"));
    seen.push(shown("#tensors tbody tr").map(x => x.cells[0].textContent));
    document.body.textContent = JSON.stringify(seen);
    </script></body>"""
    (page := tmp_path / "page.html").write_text(
        html_page(Result("m", "dump", 5000, [], rows)).replace("</body>", user), "utf-8"
    )
    assert json.loads(html.unescape(re.search("<body>(.*)</body>", browse(page, "--dump-dom"), re.S)[1])) == [
        "1. node 'n107' (Add) in module 'layers.2.part7', and 97 more like it",
        ["n107"],
        200,
        ["axis 1, 0 to 39", "wrong, by axis 2, 0 to 5"],
        1,
        400,
        ["5000"],
    ]


def test_the_example_finds_its_fault_and_the_extracted_case_shows_it_again(compare, tmp_path):
    command = [sys.executable, ROOT / "examples/find_fault.py", tmp_path / "example"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    planted = lines[0].split("'")[1]
    assert f"First fault at node '{planted}' (MatMul)" in lines
    result = compare(onnx.load("example/case/model.onnx"), "--against", "example/case")
    assert (result["first_fault"], result["causes"]) == (planted, ["tail_block"])
