import json

import onnx
import pytest
from typer.testing import CliRunner

from nputwin.cli.app import _app
from nputwin.dialects.ascend import dialect
from nputwin.dialects.ascend.device.limits import LIMITS
from tests.support import parse


@pytest.fixture
def inspect(tmp_path):
    """What `inspect --target ascend` prints for a model of one node, whose inputs are all those declared."""

    def run(inputs, operator, *flags):
        names = ", ".join(part.split(",")[0] for part in inputs.split("] ")[1:])
        call = operator if "(" in operator else f"{operator}({names})"
        onnx.save(parse(f"({inputs}) => (y) {{ y = npu.{call} }}"), tmp_path / "m.onnx")
        result = CliRunner().invoke(_app([]), ["inspect", str(tmp_path / "m.onnx"), "--target", "ascend", *flags])
        assert result.exit_code == 0, result.exception
        return json.loads(result.output)["limits"] if flags else result.output

    return run


SOFTMAX = "NPUScaledMaskedSoftmax"
SWIGLU = 'DequantSwigluQuant<quant_mode="dynamic"'
DEFORM = "NPUDeformableConv2d<kernel_sizes=[{0}, {0}], strides=[1, 1, 1, 1], paddings=[0, 0, 0, 0]>"
PROMPT = 'NPUPromptFlashAttention<input_layout="BSH", '
WEIGHTS = "float16[t, {0}] x, int8[{0}, 8] w, float16[{1}, 8] s"

CASES = [
    ("float[b, 2, 32, 4096] x, bool[1, 1, 32, 4096] m", SOFTMAX, []),
    ("float[b, 2, 32, 4128] x, bool[1, 1, 32, 4128] m", SOFTMAX, ["1 to 4096"]),
    ("float[1, 2, 32, 8224] x, bool[1, 1, 1, 8224] m", SOFTMAX, ["but one must equal", "1 to 4096", "1 to 8192"]),
    ("float[33, 64] x, bool[33, 1] m", SOFTMAX, ["x must have rank 4", "mask must", "last extent must equal", "of 32"]),
    ("float[64] x, bool[64] m", SOFTMAX, ["x must have rank 4", "mask must have rank 4"]),
    ("float[1, 1, 32, 32] x, bool[1, 1, 32, 32] m", SOFTMAX + "<fixed_triu_mask=1>", ["fixed_triu_mask"]),
    ("bfloat16[t, 128] x", SWIGLU + ">", []),
    ("bfloat16[t, 128] x", "DequantSwigluQuant", ["needs quant_scale"]),
    ("float16[2, t, 96] x", SWIGLU + ", dst_type=36, swiglu_mode=2>", ["int8", "rank 2", "bfloat16", "64", "0 or 1"]),
    ("bfloat16[4, 21056] x", SWIGLU + ", activate_dim=0>", ["last axis", "20992", "5120"]),
    ("bfloat16[t, 7296] x, int64[3, 2] g", SWIGLU + '>(x, "", "", "", "", "", g)', ["rank 1", "7232"]),
    ("bfloat16[128] x", SWIGLU + ">", ["rank 2", "2 to 8 axes"]),
    ("float[8] x", "AscendQuant<scale=2.0, offset=-10>", ["reads offset only as a FLOAT, and uses 0"]),
    ("float[8] x", "AscendQuant<scale=2, offset=0>", ["reads scale only as a FLOAT"]),
    ("int8[1, 1, 2, 2] x, int8[1, 1, 1, 1] w, int32 b", "AscendQuantConv(x, w, b)", ["bias must have rank 1"]),
    ("float16[1, t, 64] q, bool[t, t] m", PROMPT + "num_heads=4, pre_tokens=9>(q, q, q, m)", ["must be the fifth"]),
    ("float[t, 8] x, float[8] g", "NPURmsNorm<epsilon=0.000001>", []),
    ("float[t, 8] x, float[8] g", "NPURmsNorm<epsilon=0.00001>", ["ignores epsilon"]),
    ("float[1, t, 894] x, float[894] c, float[894] s", "NPURotaryMul", []),
    ("float[t, 896] x, float[896] c, float[896] s", "NPURotaryMul", ["rank 3 or 4", "895"]),
    ("float[t, 8] a, float[t, 8] b, float[8] g", "NPURmsNorm", ["only as NPUAddRmsNorm"]),
    ("float[t, 8] a, float[t, 8] b, float[8] g", "NPUAddRmsNorm<epsilon=0.1>", ["ignores epsilon"]),
    ("float[t, 8] x", "NPUGeglu<dim=1>", []),
    ("float[4, 8] x", "NPUGeGlu<dim=0, approximate=0, activate_left=1>", ["NPUGeglu", "dim", "approximate", "left"]),
    ("float[t, 8] a, float[t, 8] b", "NPUDropoutWithAddSoftmax<alpha=1.0, prob=0.1, dim=-1>", ["ignores prob"]),
    ("float16[1, t, 64] q", PROMPT + "num_heads=4, pre_tokens=9>(q, q, q)", []),
    (
        "float[1, t, 1024] q, float[1, t, 8] k",
        PROMPT + "num_heads=512, num_key_value_heads=4>(q, k, k)",
        ["float16, bfloat16 or int8", "256", "64 query heads", "pre_tokens"],
    ),
    (
        "float16[1, 1, 64] q, float16[1, t, 32] k",
        'NPUIncreFlashAttention<input_layout="BSH", num_heads=4, num_key_value_heads=2>(q, k, k)',
        ["ignores num_key_value_heads"],
    ),
    ("float[1, 2, 4, 4] q", "NPUFusedAttentionScore<scale=1.0>(q, q, q, q)", ["float16"]),
    ("float16[t, 8] x", "NPUDynamicQuant<dst_type=3>", ["ignores dst_type"]),
    ("float[t, 8] x, float[8] s", "NPUQuantize<dtype=2, axis=1, div_mode=0>", ["ignores div_mode"]),
    (WEIGHTS.format(64, 2), "WeightQuantBatchMatmulV2<antiquant_group_size=32, dtype=1>", []),
    (WEIGHTS.format(48, 1), "NPUWeightQuantBatchMatmulV2<antiquant_group_size=48, dtype=1>", ["only as", "32", "less"]),
    ("float[t, 8] x", "AscendQuant<scale=1.0, offset=0.0, quant_bit=4>", ["ignores quant_bit"]),
    ("float[4, 1024] a, float[4, 1024] b", "NPUCiou<is_cross=0>", []),
    ("float[4, 1000] a, float[4, 1000] b", "NPUCiou", ["1024", "is_cross"]),
    ("float[1, 9999, 5] a, float[1, 1601, 5] b", "NPURotatedIou", ["1600"]),
    ("bfloat16[20481, 4] a, bfloat16[20481, 4] b, int32[20481] s", "NPUYoloBoxesEncode", ["float32", "20480"]),
    ("float[39937, 5] a", "NPUNmsWithMask", ["39936"]),
    ("float[1, 31, 46, 46] x, float[1, 31, 46, 46] w, float[1, 6348, 1, 1] o", DEFORM.format(46), ["2048", "65535"]),
]


@pytest.mark.parametrize(("inputs", "operator", "fragments"), CASES)
def test_exactly_the_limits_that_a_node_breaks_are_reported(inspect, inputs, operator, fragments):
    findings = inspect(inputs, operator, "--json")
    assert [finding["verdict"] for finding in findings] == ["broken"] * len(fragments)
    assert all(fragment in finding["limit"] for finding, fragment in zip(findings, fragments, strict=True))


def test_a_symbolic_extent_is_named_as_not_judged(inspect):
    findings = inspect("float[1, 2, 32, keys] x, bool[1, 1, 32, keys] m", SOFTMAX, "--json")
    assert [finding["verdict"] for finding in findings] == ["unknown"] * 3
    assert findings[0] == {
        "node": "y",
        "operator": "npu::NPUScaledMaskedSoftmax",
        "verdict": "unknown",
        "chips": "A2, A3",
        "limit": "x's last extent must be from 1 to 4096",
        "found": "'x' is float32[1, 2, 32, keys]; the extent keys is symbolic, so this cannot be judged",
    }


def test_an_unknown_rank_is_not_judged(inspect):
    findings = inspect("float[] x, float[2] c, float[2] s", "NPURotaryMul", "--json")
    assert [(x["verdict"], "rank is unknown" in x["found"]) for x in findings] == [("unknown", True)] * 2


def test_the_table_gives_the_limit_and_the_value_or_says_that_there_is_none(inspect):
    last = inspect("float[t, 8] x, float[8] g", "NPURmsNorm<epsilon=0.00001>").splitlines()[-1]
    assert last.split()[:3] == ["y", "npu::NPURmsNorm", "broken"] and last.endswith("epsilon is 1e-05")
    assert inspect("float[t, 8] x, float[8] g", "NPURmsNorm").endswith("No node breaks a known limit of ascend.\n")


def test_every_limit_belongs_to_an_operator():
    assert LIMITS.keys() - dialect.operators.keys() == set()
