"""What Arm's generator has no tests of. Arm's model runs each graph too, and must agree unless a test says not."""

import numpy as np
import pytest

import nputwin
import nputwin.tosa
from tests.support import assert_same_bits, refusal
from tests.tosa import arm
from tests.tosa.conformance import ours
from tests.tosa.writer import Block, single

LEAST, MOST = -(2**31), 2**31 - 1
ZERO = np.zeros(1, np.int8)
PLAIN = {"pad": [0] * 4, "stride": [1, 1], "dilation": [1, 1]}


def ints(*values, dtype=np.int32):
    return np.array(values, dtype)


def binary(op, x, y, *more, **attributes):
    return single(op, [ints(0, x), ints(1, y), *more], "INT32", [2], 2, **attributes)


def rescale(x, multiplier, shift, scale32=True):
    scales = ints(multiplier, dtype=np.int32 if scale32 else np.int16), ints(shift, dtype=np.int8)
    inputs = [ints(x), *scales, ints(0), ints(0)]
    return single("RESCALE", inputs, "INT32", [1], scale32=scale32, rounding_mode="SINGLE_ROUND")


def long_sum(op, signs, bias=0):
    """Each term is 255 × 127 in size, and 66,312 of them pass 2^31."""
    x, weights = np.full(len(signs), 127, np.int8), (127 * np.array(signs)).astype(np.int8)
    zeros = [ints(-128, dtype=np.int8), ZERO]
    if op == "MATMUL":
        return single(op, [x.reshape(1, 1, -1), weights.reshape(1, -1, 1), *zeros], "INT32", [1, 1, 1])
    if op == "DEPTHWISE_CONV2D":
        operands = [x.reshape(1, 400, -1, 1), weights.reshape(400, -1, 1, 1)]
    else:
        operands = [x.reshape(1, 1, 1, -1), weights.reshape(1, 1, 1, -1)]
    return single(op, [*operands, ints(bias), *zeros], "INT32", [1] * 4, acc_type="INT32", out_pad=[0] * 4, **PLAIN)


def lookup(step):
    return single(
        "TABLE", [ints(0, dtype=np.int16), np.repeat(ints(-1, step - 1, dtype=np.int16), [257, 256])], "INT32", [1]
    )


def indexed(op, *indices):
    values, places = np.arange(3, dtype=np.int32).reshape(1, 3, 1), ints(indices)
    if op == "GATHER":
        return single(op, [values, places], "INT32", [1, 2, 1], 2)
    return single(op, [values, places, values[:, :2] + 5], "INT32", [1, 3, 1], 3)


def pool(stride):
    options = {"kernel": [1, 1], "stride": [stride, 1], "pad": [0] * 4, "nan_mode": "PROPAGATE"}
    return single("MAX_POOL2D", [np.ones((1, 1, 1, 1), np.int8)], "INT8", [1] * 4, **options)


def power(x):
    return single("POW", [ints(x, dtype=np.float32), ints(2, dtype=np.float32)], "FP32", [1], 2)


def joined(count):
    return single("CONCAT", [ints(1)] * count, "INT32", [count], axis=0)


SAFE, OVERFLOWS_MIDWAY = [1, -1] * 70_000, [1] * 70_000 + [-1] * 70_000
SUMS = ("MATMUL", "CONV2D", "DEPTHWISE_CONV2D", "TRANSPOSE_CONV2D")

# For each rule: a graph's maker, the last argument that is valid, the first that is not, and a part of the message.
EDGES = {
    "add": (lambda y: binary("ADD", MOST - 1, y), 1, 2, "the sum must fit int32; found 2147483648"),
    "sub": (lambda y: binary("SUB", LEAST + 1, y), 1, 2, "the difference must fit int32"),
    "mul": (lambda y: binary("MUL", MOST, y, ZERO + 1), 2, 3, "the shifted product must fit int32"),
    "mul shift": (lambda n: binary("MUL", MOST, MOST, ZERO + n), 63, 64, "shift must be from 0 to 63"),
    "zero divisor": (lambda y: binary("INTDIV", -7, y), 2, 0, "the divisor must not be 0"),
    "quotient": (lambda x: binary("INTDIV", x, -1), LEAST + 1, LEAST, "the quotient must fit int32"),
    "abs": (lambda x: single("ABS", [ints(x)], "INT32", [1]), LEAST + 1, LEAST, "must fit int32"),
    "negate": (lambda x: single("NEGATE", [ints(x), ints(0), ints(0)], "INT32", [1]), -MOST, LEAST, "must fit int32"),
    "right shift": (lambda n: binary("ARITHMETIC_RIGHT_SHIFT", -5, n, round=True), 31, 32, "from 0 to 31; found 32"),
    "left shift": (lambda n: binary("LOGICAL_LEFT_SHIFT", 5, n), 0, -1, "from 0 to 31; found -1"),
    "pow": (power, 0, -1, "negative base"),
    "rescale above": (lambda x: rescale(x, 2**30, 10), 511, 512, "found 512"),
    "rescale below": (lambda x: rescale(x, 2**30, 10), -512, -513, "found -513"),
    "rescale shift": (lambda n: rescale(1, 1, n), 62, 63, "from 2 to 62"),
    "rescale multiplier": (lambda m: rescale(1, m, 9), 0, -1, "must not be negative"),
    "rescale result": (lambda m: rescale(MOST, m, 2, False), 4, 5, "must fit int32"),
    "table": (lookup, 32767, 32768, "must fit int16"),
    "gather": (lambda k: indexed("GATHER", 0, k), 2, 3, "from 0 to 2; found 3"),
    "scatter": (lambda k: indexed("SCATTER", 1, k), 0, -1, "from 0 to 2; found -1"),
    "scatter twice": (lambda k: indexed("SCATTER", 1, k), 2, 1, "repeated"),
    "partial sum": (lambda y: single("REDUCE_SUM", [ints(MOST, y, -5)], "INT32", [1], axis=0), 0, 1, "partial sum"),
    "bias": (lambda b: long_sum("CONV2D", [1], b), MOST - 255 * 127, MOST - 255 * 127 + 1, "plus the bias"),
    **{op: (lambda signs, op=op: long_sum(op, signs), SAFE, OVERFLOWS_MIDWAY, "partial sum") for op in SUMS},
    "stride": (pool, 8192, 8193, "level 8K limits stride to 8192"),
    "list": (joined, 64, 65, "level 8K limits a list to 64"),
}
UNCHECKED_BY_ARM = {"bias", "zero divisor", "scatter", *SUMS}
"""Where the specification has a REQUIRE, but Arm's model wraps around or crashes."""


def run_both(block, folder, engine, *others, flags=(), **keys):
    """Our status and message, and Arm's status. If both ran the graph, the outputs are the same."""
    descriptor = block.save(folder, *others, **keys)
    (folder / "arm").mkdir()
    expected = arm.model("--test_desc", descriptor, "--output_dir", folder / "arm", *flags).returncode
    status, log = ours("--test_desc", descriptor, "--engine", engine, *flags)
    for name in block.outputs:
        assert (folder / f"out-{name}.npy").exists() == (status == 0)
        if status == expected == 0:
            assert_same_bits(np.load(folder / f"out-{name}.npy"), np.load(folder / "arm" / f"out-{name}.npy"))
    return status, log, expected


@pytest.mark.parametrize("rule", EDGES)
def test_the_last_valid_value_gives_arms_result(rule, engine, tmp_path):
    make, valid, _, _ = EDGES[rule]
    assert run_both(make(valid), tmp_path, engine) == (0, "", 0)


@pytest.mark.parametrize("rule", EDGES)
def test_the_first_value_past_a_require_is_unpredictable(rule, engine, tmp_path):
    make, _, invalid, message = EDGES[rule]
    block = make(invalid)
    status, log, expected = run_both(block, tmp_path, engine)
    assert status == 1 and (expected == 1) != (rule in UNCHECKED_BY_ARM)
    assert message in log and block.operators[-1]["op"] in log and log.endswith("Graph result: UNPREDICTABLE.\n")


def test_level_none_lifts_the_limits(tmp_path):
    assert run_both(pool(9000), tmp_path, "reference", flags=["--tosa_level", "NONE"]) == (0, "", 0)


def test_rank_seven_is_an_error_as_in_arms_model(tmp_path):
    status, log, expected = run_both(
        single("ABS", [np.ones([1] * 7, np.int32)], "INT32", [1] * 7), tmp_path, "reference"
    )
    assert status == expected == 2 and "limits ranks to 6" in log


def test_an_operator_that_no_output_needs_still_counts(engine, tmp_path):
    block = binary("ADD", 1, 1)
    block.op("ADD", [block.outputs[0], ints(MOST, MOST)], "INT32", [2])
    assert run_both(block, tmp_path, engine)[0] == 1


@pytest.mark.parametrize("op", ["CONV2D", "DEPTHWISE_CONV2D", "TRANSPOSE_CONV2D"])
def test_sums_that_cannot_be_proved_safe_match_arm_with_strides_and_padding(op, tmp_path, monkeypatch):
    monkeypatch.setattr("nputwin.dialects.tosa.conv_matmul._INT32_MAX", 0)
    random, is_depthwise = np.random.default_rng(0), op == "DEPTHWISE_CONV2D"
    shapes = (2, 5, 4, 3), (3, 2, 3, 2) if is_depthwise else (6, 3, 2, 3)
    inputs = [*(random.integers(-128, 128, shape, np.int8) for shape in shapes), ints(7), ZERO + 3, ZERO - 9]
    options = {"pad": [1, 1, 0, 1], "out_pad": [1, -1, -1, 2], "stride": [2, 1], "dilation": [1, 2]}
    shape = [2, 11, 6, 6] if op == "TRANSPOSE_CONV2D" else [2, 3, 3, 6]
    assert run_both(single(op, inputs, "INT32", shape, acc_type="INT32", **options), tmp_path, "reference") == (
        0,
        "",
        0,
    )


def test_an_average_too_large_to_be_proved_safe_is_checked(tmp_path):
    options = {"kernel": [200, 200], "stride": [1, 1], "pad": [0] * 4, "acc_type": "INT32"}
    x, zero = np.random.default_rng(0).integers(0, 32768, (1, 201, 200, 2), np.int16), ints(0, dtype=np.int16)
    block = single("AVG_POOL2D", [x, zero, zero], "INT16", [1, 2, 1, 2], **options)
    assert run_both(block, tmp_path, "reference") == (0, "", 0)


def accumulator(first=b""):
    """Adds its input to a variable, and gives the variable's values before and after."""
    block = Block()
    x = block.input(ints(1, 2, dtype=np.float32))
    state = block.tensor("FP32", [2], variable=True, variable_name="total", data=first)
    before = block.op("IDENTITY", [state], "FP32", [2])
    after = block.op("ADD", [before, x], "FP32", [2])
    block.add("IDENTITY", [after], [state])
    return block.returning(before, after), state


@pytest.mark.parametrize("first", [b"", ints(10, 20, dtype=np.float32).tobytes()], ids=["unset", "set"])
def test_a_variable_is_carried_from_run_to_run_in_its_file(first, engine, tmp_path):
    block, state = accumulator(first)
    found = {}
    for name, run in (
        ("arm", lambda *x: arm.model(*x).returncode),
        ("ours", lambda *x: ours(*x, "--engine", engine)[0]),
    ):
        (folder := tmp_path / name).mkdir()
        descriptor = block.save(folder, variable_name=[state], variable_file=["state.npy"])
        for resumes in (0, 1, 1):
            assert run("--test_desc", descriptor, f"--initialize_variable_tensor_from_numpy={resumes}") == 0
        found[name] = [np.load(folder / file).tolist() for file in ("state.npy", f"out-{block.outputs[0]}.npy")]
    assert found["ours"] == found["arm"] == ([[13, 26], [12, 24]] if first else [[3, 6], [2, 4]])


def test_a_session_takes_and_gives_a_variable(engine):
    block, state = accumulator(ints(10, 20, dtype=np.float32).tobytes())
    session = nputwin.InferenceSession(block.serialise(), engine=engine)
    (once,) = session.run([f"{state}:after"], block.feed)
    (twice,) = session.run([f"{state}:after"], block.feed | {f"{state}:before": once})
    assert (once.tolist(), twice.tolist()) == ([11, 22], [12, 24])


def test_the_variable_operators_act_in_the_files_order(engine):
    block = Block()
    x, state = block.input(ints(3, dtype=np.int8)), block.tensor("INT8", [1], variable=True, data=b"\x05")
    block.add("VARIABLE", [], [state])
    before = block.op("VARIABLE_READ", [state], "INT8", [1])
    block.add("VARIABLE_WRITE", [x], [state])
    after = block.op("VARIABLE_READ", [state], "INT8", [1])
    session = nputwin.InferenceSession(block.returning(before, after, state).serialise(), engine=engine)
    assert [y.item() for y in session.run(None, block.feed)] == [5, 3, 3, 3]


def test_a_session_raises_for_an_unpredictable_result(engine):
    block = binary("ADD", MOST, 1)
    with refusal(nputwin.InvalidInput, "tosa::ADD", "unpredictable", "2147483648"):
        nputwin.InferenceSession(block.serialise(), engine=engine).run(None, block.feed)


def test_rescale_table_and_clamp_fuse_into_the_convolution(tmp_path):
    random, block, shape = np.random.default_rng(0), Block(), [1, 8, 8, 16]
    x, weights, table = (random.integers(-128, 128, size, np.int8) for size in (shape, (16, 1, 1, 16), 256))
    inputs = [block.input(x), weights, ints(5), ZERO + 3, ZERO]
    sums = block.op("CONV2D", inputs, "INT32", shape, acc_type="INT32", **PLAIN)
    scales = random.integers(2**30, MOST, 16, np.int32), random.integers(38, 41, 16, np.int8), ints(0), ZERO - 7
    y = block.op(
        "RESCALE", [sums, *scales], "INT8", shape, scale32=True, rounding_mode="DOUBLE_ROUND", per_channel=True
    )
    y = block.op("TABLE", [y, table], "INT8", shape)
    block.returning(block.op("CLAMP", [y], "INT8", shape, min_val=b"\xf0", max_val=b"\x70", nan_mode="PROPAGATE"))
    assert run_both(block, tmp_path, "compiled") == (0, "", 0)
    summary, *_, last = nputwin.InferenceSession(block.serialise()).explain(block.feed).splitlines()
    assert "all compiled" in summary and sums in last and block.outputs[0] in last


def test_a_scalar_variable_starts_at_zero():
    block = Block()
    state = block.tensor("INT8", [], variable=True)
    block.add("VARIABLE", [], [state])
    outputs, status = nputwin.tosa.run(block.returning(block.op("VARIABLE_READ", [state], "INT8", [])).serialise(), [])
    assert (status.name, outputs[0].tolist()) == ("TOSA_VALID", 0)
