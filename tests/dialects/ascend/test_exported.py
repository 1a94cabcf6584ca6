"""Files from PyTorch's own exporter, with stand-ins that write nodes as torch_npu's symbolic functions do."""

import io

import onnx
import pytest
import torch
import torch.nn.functional as F

import nputwin
from tests.dialects.ascend.oracles import assert_dynamic, assert_near, ints, randint, randn
from tests.support import refusal, run_node

pytestmark = pytest.mark.filterwarnings("ignore")
EMPTY = torch.tensor([])


def run_exported(op_type, operands, outputs, engine, strip_domain=False, **attributes):
    """Operands that are `EMPTY` or in a tuple become Constant nodes. The others have a symbolic first axis."""
    feed = {f"x{place}": x for place, x in enumerate(operands) if torch.is_tensor(x) and x is not EMPTY}

    class StandIn(torch.autograd.Function):
        @staticmethod
        def forward(context, *inputs):
            return tuple(torch.zeros(shape, dtype=dtype) for shape, dtype in outputs)

        @staticmethod
        def symbolic(g, *inputs):
            given = dict(zip(feed, inputs, strict=True))
            values = [
                given[f"x{place}"] if f"x{place}" in given else g.op("Constant", value_t=x if x is EMPTY else x[0])
                for place, x in enumerate(operands)
            ]
            return g.op(f"npu::{op_type}", *values, outputs=len(outputs), **attributes)

    class Model(torch.nn.Module):
        def forward(self, *inputs):
            return StandIn.apply(*inputs)

    file, axes = io.BytesIO(), {name: {0: f"{name}_rows"} for name in feed}
    options = {"input_names": list(feed), "dynamic_axes": axes, "opset_version": 11, "dynamo": False}
    torch.onnx.export(Model(), tuple(feed.values()), file, **options)
    model = onnx.load_from_string(file.getvalue())
    for node in model.graph.node if strip_domain else ():
        node.domain = ""
    return [torch.tensor(y) for y in nputwin.InferenceSession(model, engine=engine).run(None, feed)]


X, Y, GAMMA = randn(4, 16), randn(4, 16, seed=1), randn(16)
LIKE_X = (X.shape, X.dtype)


@pytest.mark.parametrize(
    ("op_type", "strip_domain"), [("NPURmsNorm", False), ("NPURmsNorm", True), ("NPUAddRmsNorm", True)]
)
def test_rms_norm_with_three_inputs_adds_first(op_type, strip_domain, engine):
    outputs = [LIKE_X, ((4, 1), X.dtype), LIKE_X]
    y, _, total = run_exported(op_type, [X, Y, (GAMMA,)], outputs, engine, strip_domain, epsilon_f=0.5)
    assert torch.equal(total, X + Y)
    assert_near(y, F.rms_norm(total.double(), [16], GAMMA.double(), 0.5))


def test_rms_norm_with_two_inputs_has_no_third_output():
    with refusal(nputwin.InvalidModel, "node 'n'", "3 outputs"):
        run_node("NPURmsNorm", {"x": X.numpy(), "gamma": GAMMA.numpy()}, outputs=3)


@pytest.mark.parametrize(("dst_type", "top"), [(2, 127), (3, 7)])
def test_dynamic_quant_with_empty_constants(dst_type, top, engine):
    outputs = [(X.shape, torch.int8) if top == 127 else ((4, 2), torch.int32), ((4,), X.dtype)]
    y, scale = run_exported("NPUDynamicQuant", [X, EMPTY, EMPTY], outputs, engine, dst_type_i=dst_type)
    assert_dynamic(y, scale, X.double(), top)


@pytest.mark.parametrize("op_type", ["NPUWeightQuantBatchMatmulV2", "WeightQuantBatchMatmulV2"])
def test_weight_quant_matmul_keeps_the_type_of_x(op_type, engine):
    weight = randint(-128, 128, 16, 16)
    operands = [X, (weight,), (GAMMA,), EMPTY, EMPTY, EMPTY, EMPTY]
    (y,) = run_exported(op_type, operands, [LIKE_X], engine, antiquant_group_size_i=0, dtype_i=1)
    assert_near(y, X.double() @ (weight.double() * GAMMA))


@pytest.mark.parametrize("op_type", ["NPUGeGlu", "NPUGeglu"])
def test_geglu_may_leave_out_its_second_output(op_type, engine):
    (y,) = run_exported(op_type, [X], [((4, 8), X.dtype)], engine, dim_i=-1, approximate_i=0, activate_left_i=False)
    assert_near(y, X[:, :8] * F.gelu(X[:, 8:].double()))


def test_both_forms_of_finalize_routing_with_their_stand_ins_for_absent_inputs(engine):
    places, experts, scales, bias = ints(2, 0, 3, 1), ints(1, 0, 2, 1).view(2, 2), randn(2, 2), randn(3, 16)
    picked, outputs = X[places].view(2, 2, 16).transpose(0, 1).double(), [((2, 16), X.dtype)]
    (y,) = run_exported("NPUMoeFinalizeRouting", [X, Y[:2], EMPTY, bias, scales, places, experts], outputs, engine)
    assert_near(y, Y[:2] + ((picked + bias[experts]) * scales[..., None]).sum(1))
    operands = [X, places, (torch.zeros(2, 16),), (torch.zeros(2, 16),), (torch.zeros(1, 16),), scales, experts]
    (y,) = run_exported("NPUMoeFinalizeRoutingV2", operands, outputs, engine, drop_pad_mode_i=0)
    assert_near(y, (picked * scales[..., None]).sum(1))


def test_group_quant_refuses_the_uint8_that_the_exporter_can_write():
    with refusal(nputwin.InvalidModel, "NPUGroupQuant", "dst_type must be 2 or 29"):
        run_exported("NPUGroupQuant", [X, Y[:1], ints(4)], [(X.shape, torch.uint8)], "compiled", dst_type_i=4)
