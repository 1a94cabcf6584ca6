"""Each Ascend operator, lowered with every extent dynamic, gives our results on ONNX Runtime."""

import numpy as np
import onnx
import pytest
from onnx import helper

import nputwin
from nputwin.dialects.ascend import dialect
from nputwin.export import lower_model
from tests.export.support import assert_alike, on_onnx_runtime
from tests.support import one_node, parse, refusal

_random = np.random.default_rng(0)
MOMENTS = {f"{name}{i}": first + i / 4 for name, first in (("means", 0), ("stds", 0.5)) for i in range(4)}
ONE_LAYER = {"has_biases": 1, "num_layers": 1, "dropout": 0.0, "train": 0, "bidirectional": 0, "batch_first": 0}


def f(*shape):
    return np.asarray(_random.uniform(0.25, 2, shape), np.float32)


def h(*shape):
    return (f(*shape) - 1).astype(np.float16)


def ints(least, end, *shape, dtype=np.int32):
    return _random.integers(least, end, shape, dtype)


def q(*shape):
    return ints(-9, 9, *shape, dtype=np.int8)


def mask(*shape):
    return f(*shape) < 0.7


def case(op_type, *arrays, fixed=(), **options):
    """`fixed` names the inputs whose extents the operator needs as numbers."""
    inputs = {f"x{number}": x for number, x in enumerate(arrays)}
    shapes = {name: inputs[name].shape for name in fixed}
    return pytest.param(*one_node(op_type, inputs, domain="npu", opset=11, shapes=shapes, **options), id=op_type)


CASES = [
    case("NPUPromptFlashAttention", f(2, 4, 5, 8), f(2, 2, 7, 8), f(2, 2, 7, 8), f(1, 4, 5, 7), q(5, 7),
         input_layout="BNSD", next_tokens=1, num_heads=4, num_key_value_heads=2, pre_tokens=2, scale_value=0.25),
    case("NPUIncreFlashAttention", f(2, 1, 32), q(5, 4, 16), q(5, 4, 16), None, None, np.int64([7, 3]), None, None,
         None, None, None, f(2), f(2), np.int32([[3, 0], [4, -1]]), block_size=4, num_heads=4, num_key_value_heads=2,
         scale_value=0.25),
    case("NPUFusedAttentionScore", h(2, 3, 8, 8), h(2, 3, 8, 8), h(2, 3, 8, 8), h(2, 3, 8, 8), scale=0.25),
    case("NPUMultiHeadAttention", h(6, 12), h(8, 12), h(8, 12), h(12, 12), h(12, 12), h(12, 12), h(2, 2, 3, 4),
         h(12, 12), h(12), h(12), h(12), h(12), outputs=8, attn_dim_per_head=6, attn_head_num=2, src_len=4, tgt_len=3),
    case("NPUIou", f(9, 4), f(4, 4)),
    case("NPUGiou", f(4, 9), f(4, 9)),
    case("NPUDiou", f(4, 9), f(4, 9)),
    case("NPUCiou", f(4, 9), f(4, 4)),
    case("NPURotatedOverlaps", f(1, 3, 5), f(1, 2, 5)),
    case("NPURotatedIou", f(1, 9, 5), f(1, 9, 5)),
    case("NPUBoundingBoxEncode", f(9, 4), f(9, 4), **MOMENTS),
    case("NPUBoundingBoxDecode", f(9, 4), f(9, 4), max_shapes=[6, 9], **MOMENTS, wh_ratio_clip=0.9),
    case("NPUYoloBoxesEncode", f(9, 4), f(9, 4), ints(1, 10, 9)),
    case("NPURotatedBoxEncode", f(2, 5, 3), f(2, 5, 3), np.ones(5, np.float32)),
    case("NPURotatedBoxDecode", f(2, 5, 3), f(2, 5, 3), np.ones(5, np.float32)),
    case("NPUGridAssignPositive", f(30), f(4, 30), ints(0, 2, 30, dtype=np.uint8), f(30), ints(0, 4, 30), f(4),
         np.int32([9, 10, 10, 0]), gt_max_assign_all=0, min_pos_iou=0.0, num_gts=4, pos_iou_thr=0.75),
    case("NPUAnchorResponseFlags", f(1, 4), featmap_sizes=[1, 2], strides=[4, 4], num_base_anchors=2),
    case("NPUDeformableConv2d", f(2, 8, 9, 11), f(4, 8, 3, 2), f(2, 18, 4, 12), f(4), outputs=2,
         dilations=[1, 1, 1, 2], kernel_sizes=[3, 2], paddings=[1, 0, 2, 1], strides=[1, 1, 2, 1], fixed=["x1"]),
    case("MoeGatingTopKSoftmax", f(2, 3, 20), mask(2, 3), outputs=3, k=3),
    case("MoeGatingTopK", f(9, 16), f(16), outputs=3, group_count=4, k=3, k_group=2, routed_scaling_factor=2.5),
    case("MoeInitRouting", f(5, 12), np.arange(10, dtype=np.int32).reshape(2, 5).T, ints(0, 6, 5, 2), outputs=3,
         active_num=3),
    case("NPUMoeComputeExpertTokens", np.sort(ints(0, 6, 10)), num_experts=7),
    case("MoeInitRoutingV2", f(5, 12), ints(0, 6, 5, 2), outputs=4, expert_num=6, expert_tokens_num_flag=1),
    case("NPUMoeFinalizeRoutingV2", f(10, 12), ints(0, 8, 10), f(5, 12), f(5, 12), f(6, 12), f(5, 2), ints(0, 6, 5, 2)),
    case("GroupedMatmul", h(7, 24), q(3, 24, 16), None, None, None, h(3, 16), h(3, 16), np.int64([5, 5, 7])),
    case("NPUOneHot", np.int32([1, 0]), depth=2, on_value=0.5),
    case("NPUSlice", f(5, 6), offsetss=[1, 2], sizes=[3, 4]),
    case("NPUIndexing", f(4, 5, 6), begins=[1, -1, 2], ends=[3, 0, 99], strides=[1, -2, 3]),
    case("NPUScatter", f(4, 5, 6), ints(0, 4, 5, 6), f(5, 6), dim=0),
    case("NPUScatterNdUpdate", f(5, 6), np.int64([[1], [3]]), f(2, 6), fixed=["x1"]),
    case("NPUMaskedFillRange", f(5, 6), np.int64([[1, 1, 1, 1, 1]]), np.int64([[3, 3, 3, 3, 3]]), f(1)),
    case("NPUStrideAdd", f(5, 6), f(5, 6), offset1=0.0, offset2=0.0, c1_len=1),
    case("NPUSignBitsPack", h(17), size=1),
    case("NPUSignBitsUnpack", ints(9, 247, 15, dtype=np.uint8), dtype=0, size=4),
    case("NPUIfmr", f(257), f(1), f(1), np.arange(2, 258, 2, np.int32), outputs=2, min_percentile=1.0,
         max_percentile=1.0, with_offset=0, search_start=1.0, search_end=1.001, search_step=0.01),
    case("NPUFormatCast", f(5, 6), acl_format=29),
    case("NPUAddRmsNorm", h(2, 3, 40), h(2, 3, 40), h(40), outputs=3),
    case("AddRmsNormQuant", h(2, 3, 40), h(2, 3, 40), h(40), f(40), f(40), ints(-9, 9, 40), None, h(40), outputs=3),
    case("AddRmsNormDynamicQuant", h(2, 3, 40), h(2, 3, 40), h(40), h(40), h(40), h(40), outputs=5),
    case("NPUDeepNorm", f(3, 2, 9), f(3, 2, 9), f(2, 9), f(2, 9), outputs=3),
    case("NPUGroupNormSilu", h(2, 6, 3, 5), h(6), h(6), outputs=3, group=3),
    case("NPUNormalizeBatch", f(3, 4, 9), np.int32([9, 3, 5])),
    case("NPUGeluV2", h(65)),
    case("NPUMish", h(65)),
    case("NPUGeGlu", f(4, 3, 10), outputs=2),
    case("SwiGlu", f(4, 3, 10)),
    case("NPURotaryMul", f(2, 3, 8), f(3, 8), f(3, 8), f(8, 8)),
    case("NPUMaskedSoftmaxWithRelPosBias", f(6, 2, 4, 5), f(3, 4, 5), f(2, 4, 5), scale_value=0.5),
    case("NPUDropoutWithAddSoftmax", f(3, 5, 4), f(3, 5, 4), outputs=3, alpha=0.5, dim=1, prob=0.3),
    case("NPUSoftmaxCrossEntropyWithLogits", f(5, 11), f(5, 11)),
    case("NPUScaledMaskedSoftmax", f(3, 4), mask(3, 4)),
    case("NPURmsNorm", f(3, 8), f(8)),
    case("NPUFastGelu", f(105)),
    case("NPUWeightQuantBatchMatmulV2", h(7, 24), q(24, 16), f(16), None, f(16), f(16)),
    case("TransQuantParam", f(16), f(16)),
    case("QuantBatchMatmul", q(7, 24), q(24, 16), f(16), f(16), ints(-681, 900, 16)),
    case("NPUMmAllReduceBase", q(1, 7, 24), q(24, 16), ints(-681, 900, 16), None, None, h(1, 7, 16), f(16), f(7)),
    case("GroupedMatmulSwigluQuant", q(7, 24), q(3, 24, 16), f(3, 16), f(7), np.int64([5, 5, 7]), outputs=3),
    case("NPUDynamicQuant", h(2, 3, 16), f(3, 16), np.int32([2, 2, 6]), outputs=2),
    case("NPUDynamicQuantV2", h(2, 3, 16), f(3, 16), np.int32([2, 2, 6]), outputs=3),
    case("NPUQuantize", f(2, 3, 8), f(8), f(8), div_mode=0, dtype=2),
    case("NPUAntiQuant", q(3, 16), f(16), f(16)),
    case("NPUGroupQuant", h(6, 16), f(3, 16), np.int32([2, 2, 6]), f(1)),
    case("SwiGluQuant", f(6, 32), f(3), f(3), np.int32([2, 2, 6]), outputs=2),
    case("NPULstmCell", f(3, 7), f(7, 24), f(6, 24), f(3, 6), f(3, 6), f(24), f(24), outputs=8),
    case("DequantSwigluQuant", ints(-299, 299, 11, 44), f(44), f(11), f(44), h(22), outputs=2, quant_mode="dynamic"),
    case("NPURoiAlign", f(2, 3, 6, 7), np.float32([[1, 0.5, 1, 4, 5], [0, 2, 0, 9, 3]]), spatial_scale=1.0,
         pooled_height=2, pooled_width=3, sample_num=2, roi_end_mode=1),
    case("NPUMoeFinalizeRouting", f(10, 12), f(5, 12), f(5, 12), f(6, 12), f(5, 2), ints(0, 10, 10), ints(0, 6, 5, 2)),
    case("AscendQuant", f(3, 4), scale=40.0, offset=-3.0),
    case("AscendAntiQuant", q(3, 4), scale=0.5, offset=3.0),
    case("AscendDequant", ints(-99, 99, 3, 4), f(4).view(np.uint32).astype(np.uint64)),
    case("AscendQuantMatMul", q(3, 4), q(4, 5), ints(-9, 9, 5), x_offset=2.0),
    case("AscendQuantConv", q(2, 3, 5, 6), q(4, 3, 3, 3), x_offset=2.0, pads=[1, 1, 1, 1], fixed=["x1"]),
    case("NPUDynamicMxQuant", h(3, 70), outputs=2, dst_type=36),
    case("NPULstm", f(3, 2, 4), h(9, 20).astype("f4"), f(20), f(0), f(1, 2, 5), f(1, 2, 5), outputs=3, fixed=["x0"],
         constants=["x3"], flagSeq=0, direction=1, **ONE_LAYER),
    case("NPUGru", f(3, 2, 4), f(2, 5), f(4, 15), f(5, 15), f(15), f(15), f(0), outputs=2, fixed=["x0"],
         constants=["x6"], **ONE_LAYER),
    case("ClippedSwiglu", f(4, 10), limit=1.5),
    case("InterleaveRope", f(2, 3, 5, 8), f(2, 1, 5, 8), f(2, 1, 5, 8)),
    case("RopeWithSinCosCache", np.int64([3, 0, 5]), f(3, 16), f(3, 8), f(7, 4), outputs=2, head_size=8, fixed=["x3"]),
    case("ScatterPaCache", f(3, 2, 6), f(5, 4, 2, 6), np.int32([7, -1, 0])),
    case("GatherPaCache", f(5, 4, 3, 6), np.int32([[3, 0], [4, 1]]), np.int32([5, 2]), f(9, 3, 6)),
    case("KvRmsNormRopeCache", f(2, 1, 3, 10), f(6), f(2, 1, 3, 4), f(2, 1, 3, 4), np.int64([0, 1, 2, 7, 8, -1]),
         f(5, 7, 1, 4), f(5, 7, 1, 6), outputs=4, cache_mode="PA", fixed=["x0", "x1", "x2"]),
    case("FlashAttentionScore", f(2, 4, 5, 8), f(2, 2, 7, 8), f(2, 2, 7, 8), outputs=3, head_num=4, input_layout="BNSD",
         fixed=["x1"]),
    case("FusedInferAttentionScore", f(2, 4, 5, 8), f(2, 2, 7, 8), f(2, 2, 7, 8), input_layout="BNSD", num_heads=4,
         num_key_value_heads=2),
    case("AttentionUpdate", f(2, 5), f(2, 5, 8), outputs=2),
    case("RmsNormDynamicMxQuant", h(3, 64), h(64), dst_type=36),
    case("MoeTokenPermute", f(5, 12), ints(0, 6, 5, 2), outputs=2),
    case("MoeTokenUnpermute", f(10, 12), ints(0, 10, 10), f(5, 2)),
    case("ApplyTopKTopP", f(3, 20), np.float32([0.5, 0.9, 1]), np.int32([4, 20, 2])),
    case("ConvertWeightToINT4Pack", ints(-8, 8, 3, 16)),
    case("DynamicBlockQuant", h(3, 20), outputs=2, col_block_size=8),
    case("FlatQuant", h(3, 4, 8), h(4, 4), h(8, 8), outputs=2),
    case("GroupedMatmulSwigluQuantV2", q(7, 24), q(3, 24, 16), f(3, 16), f(7), np.int64([5, 5, 7]), outputs=2),
    case("TransposeBatchMatMul", f(2, 3, 5), f(2, 5, 4)),
]  # fmt: skip

IN_NUMPY = [
    case("RoiExtractor", f(1, 2, 8, 8), np.float32([[0, 1, 1, 5, 5]])),
    case("NPUPsRoiPooling", f(2, 8, 9, 11), f(2, 5, 2), group_size=2, output_dim=2, spatial_scale=0.5),
    case("NPUNmsV4", f(60, 4), f(60), f(), f(), outputs=2, max_output_size=5),
    case("NPUNmsWithMask", f(60, 5), outputs=3, iou_threshold=0.25),
    case("NPUBatchNms", h(2, 30, 1, 4), h(2, 30, 3), outputs=4, iou_threshold=0.25, max_size_per_class=4,
         max_total_size=7, score_threshold=0.5),
]  # fmt: skip


def with_outputs_as_float32(model):
    """ONNX Runtime cannot hand a narrow format to NumPy."""
    model.opset_import[0].version = 24
    for output in model.graph.output:
        name, output.name = output.name, f"{output.name}_wide"
        model.graph.node.append(helper.make_node("Cast", [name], [output.name], to=onnx.TensorProto.FLOAT))


def other_feeds(feed):
    """With one axis of one input cut to 1, so that it may broadcast; then with each extent cut wherever it occurs."""
    for name, x in feed.items():
        yield from (feed | {name: x.take([0], axis)} for axis in range(x.ndim) if x.shape[axis] > 1)
    for extent in {n for x in feed.values() for n in x.shape if n > 1}:
        yield {name: x[(*(slice(n // 2 if n == extent else n) for n in x.shape), ...)] for name, x in feed.items()}


def test_every_operator_is_here():
    listed = {dialect.operators[entry.id][-1].function for entry in CASES + IN_NUMPY}
    listed.add(dialect.operators["TransposeQuantBatchMatMul"][-1].function)  # ONNX Runtime takes no FP8 from NumPy
    assert [name for name, versions in dialect.operators.items() if versions[-1].function not in listed] == []


@pytest.mark.parametrize(("model", "feed"), CASES)
def test_the_lowered_operator_gives_our_results_at_every_shape_that_we_accept(model, feed):
    if "Mx" in model.graph.node[0].op_type:
        with_outputs_as_float32(model)
    theirs, ours = on_onnx_runtime(model), nputwin.InferenceSession(model, engine="reference")
    for inputs in (feed, *other_feeds(feed)):
        try:
            results = ours.run(None, inputs)
        except nputwin.Error:
            assert inputs is not feed
            continue
        for actual, expected in zip(theirs({k: np.array(x) for k, x in inputs.items()}), results, strict=True):
            assert_alike(actual, expected, 4e-3 if expected.dtype == np.float16 else 1e-4)


@pytest.mark.parametrize(("model", "feed"), IN_NUMPY)
def test_an_operator_that_numpy_computes_is_refused_by_name(model, feed):
    with refusal(nputwin.Unsupported, "node 'n'", model.graph.node[0].op_type, "standard ONNX cannot hold"):
        lower_model(model)


def test_bfloat16_is_rounded_as_we_round_it():
    text = "(float[n] x) => (y) { a = Cast<to = 16>(x)  b = NPUFastGelu(a)  c = NPUMish(b)  y = Cast<to = 1>(c) }"
    model, feed = parse(text), {"x": f(40)}
    assert_alike(
        on_onnx_runtime(model)(feed)[0], nputwin.InferenceSession(model, engine="reference").run(None, feed)[0]
    )


def test_a_layer_between_ascends_quantisers_is_lowered_despite_its_standard_name():
    text = """(float[n, 3, 5, 5] x) => (y) {
        a = AscendQuant<scale = 9.0, offset = -20.0>(x)  b = Conv<pads = [1, 1, 1, 1]>(a, w)
        y = AscendDequant(b, s) }"""
    model, feed = parse(text, 11, w=q(4, 3, 3, 3), s=f(4).view(np.uint32).astype(np.uint64)), {"x": f(2, 3, 5, 5)}
    assert_alike(
        on_onnx_runtime(model)(feed)[0], nputwin.InferenceSession(model, engine="reference").run(None, feed)[0]
    )
