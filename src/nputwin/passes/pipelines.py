"""The order of each compiled engine's rewrites. A stage is a rule, rules that share a sweep, or a whole-graph pass."""

from nputwin.passes.composites import inline_composites, outline_attention
from nputwin.passes.cpu.byte_tables import byte_tables
from nputwin.passes.cpu.int8_matmul import int8_convolution, int8_matmul
from nputwin.passes.cpu.lookup_tables import lookup_tables
from nputwin.passes.cpu.matmul_operands import READ_IN_PLACE
from nputwin.passes.cpu.max_reductions import MAX_REDUCTIONS
from nputwin.passes.cpu.narrow_factors import fixed_point_product, int32_factors, join_offsets, short_product
from nputwin.passes.cpu.precompute import precompute_look_ups
from nputwin.passes.cpu.scaled_weights import keep_weights_scaled
from nputwin.passes.cuda.blas_matmul import BLAS_MATMUL
from nputwin.passes.cuda.topk_by_max import topk_by_max
from nputwin.passes.driver import Inexact, Pipeline
from nputwin.passes.folding import compute_once, fold_arithmetic
from nputwin.passes.loop_constants import constants_into_loops
from nputwin.passes.qdq import qdq_to_integers
from nputwin.passes.simplify import SIMPLIFY, merge_duplicates
from nputwin.passes.slices import hoist_slices
from nputwin.passes.views import SINK_VIEWS, cast_before_view

CPU: Pipeline = [
    Inexact(qdq_to_integers),
    keep_weights_scaled,
    hoist_slices,
    SINK_VIEWS,
    SIMPLIFY,
    constants_into_loops,
    (int8_convolution, inline_composites, cast_before_view, *SIMPLIFY, compute_once),
    merge_duplicates,
    precompute_look_ups,
    lookup_tables,
    byte_tables,
    MAX_REDUCTIONS,
    READ_IN_PLACE,
    (int8_matmul, fold_arithmetic),
    merge_duplicates,
    (fixed_point_product, join_offsets, fold_arithmetic),
    (int32_factors, short_product),
    outline_attention,
]

CUDA: Pipeline = [
    topk_by_max,
    Inexact(qdq_to_integers),
    SINK_VIEWS,
    (inline_composites, cast_before_view, *SIMPLIFY),
    merge_duplicates,
    BLAS_MATMUL,
]
