"""The steps of attention that the dialects share. Heads are `[batch, heads, length, width]`.

Memory is linear in the length only if every mask is computed where the scores are. The planner stores what it would
otherwise compute once for each head, so whatever has both a query's and a key's axis is broadcast to the scores
before anything is done to it.
"""

import math
from collections.abc import Sequence

from nputwin.formats import dtypes
from nputwin.graph.bindings import estimate
from nputwin.graph.core import Node
from nputwin.graph.dims import may_be_at_most, may_equal, product
from nputwin.lang import functions as fn
from nputwin.lang import trace
from nputwin.lang.checks import may_broadcast_to, may_match, require
from nputwin.lang.composites import outline
from nputwin.lang.tensor import Operand, Tensor, cast, emit
from nputwin.ops.core import CORE, is_stored

_FARTHEST = 1 << 62
_MOST_STEPS = 160
"""Nodes that are searched between the two matmuls, those that make masks among them."""


def split_heads(x: Tensor, count: int) -> Tensor:
    fits = x.rank == 3 and count >= 1 and may_equal(x.shape[2] % count, 0)
    require(fits, "the tensor must be [batch, length, hidden], and the heads must divide hidden", tensor=x, heads=count)
    return x.reshape(*x.shape[:2], count, x.shape[2] // count).transpose(0, 2, 1, 3)


def merge_heads(x: Tensor) -> Tensor:
    batch, heads, length, width = x.shape
    return x.transpose(0, 2, 1, 3).reshape(batch, length, heads * width)


def cached(key: Tensor, value: Tensor, past_key: Tensor | None, past_value: Tensor | None) -> tuple[Tensor, Tensor]:
    require((past_key is None) == (past_value is None), "past_key and past_value must be given together")
    if past_key is None or past_value is None:
        return key, value
    return fn.concat([past_key, key], 2), fn.concat([past_value, value], 2)


def _grouped_matmul(a: Tensor, b: Tensor) -> Tensor:
    """Neighbouring heads of a share one of b. They become rows of one matmul, so b is never repeated."""
    batch, heads, rows, depth = a.shape
    return fn.matmul(a.reshape(batch, b.shape[1], heads // b.shape[1] * rows, depth), b)


def _by_head(y: Tensor, a: Tensor) -> Tensor:
    (batch, groups, _, columns), (_, heads, rows, _) = y.shape, a.shape
    # `heads` is the same number, but if it is symbolic the planner could not tell that the rows stay in order.
    return y.reshape(batch, groups * (heads // groups), rows, columns)


def qk_scores(query: Tensor, key: Tensor, scale: float | None) -> Tensor:
    fits = query.rank == key.rank == 4 and may_match(query.shape[::3], key.shape[::3])
    require(fits, "the query and the key must have one batch size and one head size", query=query, key=key)
    fits = may_be_at_most(1, key.shape[1]) and may_equal(query.shape[1] % key.shape[1], 0)
    require(fits, "the key's heads must divide the query's", query=query, key=key)
    scores = _by_head(_grouped_matmul(query, key.transpose(0, 1, 3, 2)), query)
    return scores * (1 / math.sqrt(int(query.shape[3])) if scale is None else scale)


def soft_cap(scores: Tensor, softcap: float) -> Tensor:
    return fn.tanh(scores / softcap) * softcap if softcap > 0 else scores


def add_mask(scores: Tensor, bias: Tensor | None) -> Tensor:
    """Add a mask of numbers, or keep the scores where a mask of bools is true."""
    if bias is None:
        return scores
    rule = "a mask or a bias must broadcast to [batch, heads, queries, keys]"
    require(may_broadcast_to(bias.shape, scores.shape), rule, mask=bias, scores=scores)
    bias = bias.broadcast_to(scores.shape)
    return fn.where(bias, scores, -math.inf) if bias.dtype is dtypes.bool_ else scores + cast(bias, scores.dtype)


def keep_keys_between(scores: Tensor, first: Tensor | None, last: Tensor | None) -> Tensor:
    """Each query sees the keys from its `first` to its `last`. These broadcast to `[batch, heads, queries, 1]`."""
    places = fn.arange(scores.shape[3]).broadcast_to(scores.shape)
    scores = scores if first is None else add_mask(scores, places >= first)
    return scores if last is None else add_mask(scores, places <= last)


def shifted(places: Tensor, distance: int) -> Tensor:
    """Files write "no limit" as the greatest int64, which must not wrap round."""
    return places + max(-_FARTHEST, min(distance, _FARTHEST))


def within_window(scores: Tensor, offset: Operand, left: int, right: int) -> Tensor:
    """Query i sees the keys from `offset + i - left` to `offset + i + right`. A negative size is no bound."""
    first = None if left < 0 else shifted(fn.arange(scores.shape[2])[:, None] + offset, -left)
    return keep_keys_between(scores, first, last_in_window(scores, offset, right))


def last_in_window(scores: Tensor, offset: Operand, right: int) -> Tensor | None:
    """The last key that `within_window` lets each query see."""
    return None if right < 0 else shifted(fn.arange(scores.shape[2])[:, None] + offset, right)


def per_sequence(numbers: Tensor, like: Tensor, name: str) -> Tensor:
    """One integer for each sequence of the batch, ready to broadcast to heads or scores."""
    fits = numbers.dtype.is_integer and may_equal(numbers.size, like.shape[0])
    require(fits, f"{name} must have an integer for each of {like.shape[0]} sequences", **{name: numbers})
    return cast(numbers, dtypes.int64).reshape(like.shape[0], 1, 1, 1)


def masked_softmax(scores: Tensor, sink: Tensor | None = None) -> Tensor:
    """Softmax over the keys, but zeros for a query that sees none. `sink` is the score of a key with no value."""
    top = fn.reduce_max(scores, -1, keepdims=True)
    top = fn.where(fn.equal(top, -math.inf), 0, top) if sink is None else fn.maximum(top, sink)
    weights = fn.exp(scores - top)
    total = fn.reduce_sum(weights, -1, keepdims=True)
    return weights / (fn.where(fn.equal(total, 0), 1, total) if sink is None else total + fn.exp(sink - top))


def require_paired(key: Tensor, value: Tensor) -> None:
    fits = value.rank == 4 and may_match(key.shape[:3], value.shape[:3])
    require(fits, "the key and the value must agree in batch size, heads and length", key=key, value=value)


def weighted_values(weights: Tensor, key: Tensor, value: Tensor, last: Tensor | None = None) -> Tensor:
    """`weights @ value`. `last` promises that each query's weights are zero past that key, so those can be skipped."""
    require_paired(key, value)
    y = _grouped_matmul(weights, cast(value, weights.dtype))
    if "attention" in trace.current().composites and (nodes := steps_of_attention(y)):
        counts = (
            None if last is None else (last + 1).broadcast_to((*weights.shape[:3], 1)).reshape(product(y.shape[:3]))
        )
        y = as_composite(nodes, counts)
    return _by_head(y, weights)


def steps_of_attention(y: Tensor) -> list[Node]:
    """If the matmul that made y takes a function of the rows of another's result, the nodes from that one on."""
    last, found = y.value.producer, dict[Node, None]()
    if last is None or last.op != "matmul" or is_stored(last.inputs[1]):
        return []
    scores = last.inputs[0].type.size
    reaches: dict[Node, bool] = {}

    def leads_to_scores(node: Node | None) -> bool:
        if node is None or (len(reaches) > _MOST_STEPS and node not in reaches):
            return False
        if node not in reaches:
            reaches[node] = False
            if node.op == "matmul":
                reaches[node] = not found and estimate(node.output.type.size) == estimate(scores)
                reaches[node] &= not is_stored(node.inputs[1])
            elif CORE[node.op].kind in ("elementwise", "view") or node.op == "reduce":
                reaches[node] = any([leads_to_scores(x.producer) for x in node.inputs])  # noqa: C419
            if reaches[node]:
                found[node] = None
        return reaches[node]

    is_attention = leads_to_scores(last.inputs[0].producer) and any(node.op == "reduce" for node in found)
    return [*found, last] if is_attention and len(reaches) <= _MOST_STEPS else []


def as_composite(nodes: Sequence[Node], key_counts: Tensor | None = None) -> Tensor:
    """`key_counts` has an entry for each row of the scores: how many leading keys can have a weight other than zero."""
    (body, captures), counts = outline(nodes, nodes[-1].outputs), [] if key_counts is None else [key_counts]
    return emit("attention", *captures, *counts, body=body, has_key_counts=bool(counts))
