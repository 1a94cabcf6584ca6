"""CUSTOM operators from each kind of plug-in."""

import os
import struct
import subprocess
import sys

import numpy as np
import pytest

import nputwin
from nputwin.dialects import custom
from tests.support import refusal
from tests.tosa import arm
from tests.tosa.conformance import ours
from tests.tosa.writer import single

X = np.arange(6, dtype=np.float32).reshape(2, 3)
EXAMPLE = (arm.ROOT / "examples/tosa_plugin.c").read_text("utf-8")
IN_PYTHON = """
import struct
import nputwin

@nputwin.custom_op("example", "Scale")
def scale(x, *, implementation_attrs: bytes):
    return x * struct.unpack("<f", implementation_attrs)[0]
"""


@pytest.fixture(autouse=True)
def forget_plugins():
    yield
    custom.DIALECTS.pop("example", None)


def scaling(x=X, element="FP32", shape=X.shape, domain="example", name="Scale"):
    attributes = {"domain_name": domain, "operator_name": name, "implementation_attrs": struct.pack("<f", -2.5)}
    return single("CUSTOM", [x], element, shape, **attributes)


def library(folder, source):
    (folder / "plugin.c").write_text(source, "utf-8")
    flags = ["-shared", "-fPIC", "-Wall", "-Werror", "-I", arm.ROOT / "src/nputwin/include"]
    subprocess.run(["cc", *flags, "plugin.c", "-o", "plugin.so"], cwd=folder, check=True)
    return folder / "plugin.so"


@pytest.fixture(params=["python", "c"])
def plugin(request, tmp_path):
    (tmp_path / "plugin.py").write_text(IN_PYTHON, "utf-8")
    return tmp_path / "plugin.py" if request.param == "python" else library(tmp_path, EXAMPLE)


def test_a_plugin_gets_its_attributes(plugin, engine):
    block = scaling()
    for _ in range(2):  # loading it again is harmless
        session = nputwin.InferenceSession(block.serialise(), engine=engine, plugins=[plugin])
    np.testing.assert_array_equal(session.run(None, block.feed)[0], X * -2.5, strict=True)


@pytest.mark.parametrize(("precise", "dtype"), [(0, np.float32), (1, np.float64)])
def test_the_command_loads_a_plugin(plugin, precise, dtype, tmp_path):
    block = scaling()
    assert ours("--test_desc", block.save(tmp_path), "--custom_op_lib_path", plugin, "-p", precise) == (0, "")
    result = np.load(tmp_path / f"out-{block.outputs[0]}.npy")
    np.testing.assert_array_equal(result, X.astype(dtype) * -2.5, strict=True)


@pytest.mark.parametrize(("domain", "name"), [("example", "Scale"), ("", "Relu"), ("tosa", "ABS")])
def test_an_unregistered_operator_is_an_error_as_in_arms_model(domain, name, tmp_path):
    descriptor = scaling(domain=domain, name=name).save(tmp_path)
    status, log = ours("--test_desc", descriptor, "--validate_only", 1)
    assert status == arm.model("--test_desc", descriptor).returncode == 2
    assert f"{domain}::{name} is not registered" in log


def test_an_operator_on_arrays_need_not_take_the_attributes(engine):
    nputwin.custom_op("example", "Scale", infer=lambda x: (x.dtype, x.shape))(lambda x: np.sort(-x))
    block = scaling()
    (y,) = nputwin.InferenceSession(block.serialise(), engine=engine).run(None, block.feed)
    assert y.tolist() == [[-2, -1, 0], [-5, -4, -3]]


@pytest.mark.parametrize(("declared", "message"), [(("FP16", X.shape), "FP16[2, 3]"), (("FP32", [6]), "FP32[6]")])
def test_a_result_must_have_the_declared_type(declared, message):
    nputwin.custom_op("example", "Scale")(lambda x: x + 1)
    with refusal(nputwin.InvalidModel, "tosa::CUSTOM", message):
        nputwin.InferenceSession(scaling(X, *declared).serialise())


def test_a_librarys_refusal_is_the_graphs_error(tmp_path):
    descriptor = scaling(X.astype(np.int8), "INT8").save(tmp_path)
    status, log = ours("--test_desc", descriptor, "--custom_op_lib_path", library(tmp_path, EXAMPLE))
    assert status == 2 and "example::Scale failed: the input and the output must be FP32" in log


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("int getCustomOpCreationFuncsV2(void) { return 0; }", "To port it"),
        ("extern int of_arm; int getCustomOpCreationFuncs(void) { return of_arm; }", "To port it"),
        ("int other(void) { return 0; }", "does not export nputwin_plugin"),
        ("void *nputwin_plugin(void) { return 0; }", "NULL"),
        (EXAMPLE.replace("{NPUTWIN_PLUGIN_VERSION,", "{2,"), "version 2"),
        (EXAMPLE.replace('"Scale"', "NULL"), "lacks"),
    ],
    ids=["arm", "arm, unlinked", "nothing", "null", "version", "unnamed"],
)
def test_another_kind_of_library_is_refused(source, message, tmp_path):
    status, log = ours("--test_desc", scaling().save(tmp_path), "--custom_op_lib_path", library(tmp_path, source))
    assert status == 3 and "plugin.so" in log and message in log


def test_an_installed_package_registers_through_its_entry_point(tmp_path):
    (tmp_path / "scaling.py").write_text(IN_PYTHON, "utf-8")
    (record := tmp_path / "scaling-1.dist-info").mkdir()
    (record / "METADATA").write_text("Name: scaling\nVersion: 1\n", "utf-8")
    (record / "entry_points.txt").write_text("[nputwin.operators]\nscale = scaling\n", "utf-8")
    block, paths = scaling(), os.pathsep.join([str(tmp_path), *sys.path])
    command = [sys.executable, "-m", "nputwin.cli.tosa", "--test_desc", block.save(tmp_path)]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": paths}, check=True)
    np.testing.assert_array_equal(np.load(tmp_path / f"out-{block.outputs[0]}.npy"), X * -2.5)
