"""The operators of ai.onnx.preview, which ONNX may still change."""

from nputwin.dialects.onnx.schema import dtype_of
from nputwin.dialects.operator import Dialect, Subgraph
from nputwin.formats import dtypes
from nputwin.lang.checks import may_match, require, require_choice, require_dtype
from nputwin.lang.tensor import Tensor, cast, common_dtype, round_to, widen
from nputwin.library import activations
from nputwin.library.attention import qk_scores, weighted_values

dialect = Dialect("preview", ("ai.onnx.preview",))


def _modified(x: Tensor, modifier: Subgraph | None, name: str) -> Tensor:
    if modifier is None:
        return x
    require(len(modifier.graph.inputs) == len(modifier.graph.outputs) == 1, f"{name} must have one input and output")
    (y,) = modifier(x)
    require(y.dtype is x.dtype and may_match(y.shape, x.shape), f"{name} must keep its input's type", input=x, output=y)
    return y


@dialect.operator("FlexAttention")
def flex_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    scale: float | None = None,
    score_mod: Subgraph | None = None,
    prob_mod: Subgraph | None = None,
    softmax_precision: int = 0,
) -> Tensor:
    require_dtype(dtypes.FLOATS, q=q)
    common_dtype(q, k, v)
    scores = qk_scores(q, k, scale)
    precision = dtype_of(softmax_precision) if softmax_precision else scores.dtype
    require_choice(dtypes.FLOATS, softmax_precision=precision)
    weights = activations.softmax(widen(_modified(cast(scores, precision), score_mod, "score_mod")), -1)
    weights = _modified(cast(weights, precision), prob_mod, "prob_mod")
    return round_to(weighted_values(cast(weights, scores.dtype), k, v), q.dtype)
