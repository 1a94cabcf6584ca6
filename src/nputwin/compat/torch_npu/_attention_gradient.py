"""The gradient of `npu_fusion_attention`.

It follows from the attention weights alone. They are read from the operator itself, by giving it the columns of an
identity matrix as values, so masks, sparse modes, packed lengths and biases have one definition.
"""

from typing import Any

import torch
from torch import Tensor

from nputwin import npu


def _by_head(x: Tensor, layout: str, head_size: int) -> Tensor:
    """A view as `[B, N, S, D]`. Packed sequences are one long one."""
    if layout in ("BSH", "SBH"):
        x = x.unflatten(-1, (-1, head_size))
    if layout == "TND":
        x = x[None]
    return x if layout == "BNSD" else x.permute(1, 2, 0, 3) if layout == "SBH" else x.transpose(1, 2)


def attention_formula(query: Tensor, key: Tensor, value: Tensor, **options: Any) -> dict[int, Tensor]:
    """A function with attention's value and first derivative at these operands."""
    layout, heads = options["input_layout"].upper(), options["head_num"]
    head_size = query.shape[-1] // heads if "H" in layout else query.shape[-1]
    q, k = _by_head(query, layout, head_size), _by_head(key, layout, head_size)
    width = value.shape[-1] // k.shape[1] if "H" in layout else value.shape[-1]
    v, keys = _by_head(value, layout, width), k.shape[2]

    def attend(start: int) -> Tensor:
        columns = torch.zeros(value.shape)
        _by_head(columns, layout, width).diagonal(-start, 2, 3).fill_(1)
        return npu.npu_fusion_attention(query.detach(), key.detach(), columns, **options)[0]

    blocks = [attend(start) for start in range(0, keys, width)]
    weights = torch.cat([_by_head(block, layout, width) for block in blocks], -1)[..., :keys]
    k, v = (x.repeat_interleave(heads // x.shape[1], 1) for x in (k, v))
    scores = q @ k.mT * options["scale"]
    change = scores - scores.detach()  # zero, with the scores' derivative
    weights = weights * (1 + change - (weights * change).sum(-1, keepdim=True))  # softmax, to first order
    result = torch.zeros(blocks[0].shape)
    _by_head(result, layout, width).copy_(weights @ v)
    return {0: result}
