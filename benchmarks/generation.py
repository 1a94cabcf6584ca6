"""transformers generating text on the stand-in for torch_npu, against PyTorch's CPU device."""

from collections.abc import Iterator
from functools import partial

import nputwin.compat
from benchmarks.timing import US, Result, interleave

_REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
_TOKENS = 24


def torch_npu(threads: int) -> Iterator[Result]:
    nputwin.compat.install("torch_npu")
    import torch
    import torch_npu  # noqa: F401
    import transformers

    transformers.logging.disable_progress_bar()
    prompt = transformers.AutoTokenizer.from_pretrained(_REPOSITORY)("A neural processing unit is", return_tensors="pt")

    def generation(device: str, dtype: torch.dtype, attention: str) -> partial:
        model = transformers.AutoModelForCausalLM.from_pretrained(
            _REPOSITORY, dtype=dtype, attn_implementation=attention
        )
        inputs = {name: x.to(device) for name, x in prompt.items()}
        return partial(
            model.to(device).generate, **inputs, do_sample=False, min_new_tokens=_TOKENS, max_new_tokens=_TOKENS
        )

    for dtype, attention in ((torch.float32, "sdpa"), (torch.float16, "flash_attention_2")):
        contestants = {US: generation("npu", dtype, attention), "PyTorch's CPU": generation("cpu", dtype, "sdpa")}
        ours, theirs = (generate().tolist() for generate in contestants.values())
        stop = None if dtype is torch.float32 else 10  # in float16, a later near tie may go either way
        assert ours[0][:stop] == theirs[0][:stop]
        case = f"SmolLM2 on torch_npu, {str(dtype).removeprefix('torch.')}, {attention}, {_TOKENS} tokens"
        yield Result(case, interleave(contestants, rounds=5, runs=1, warms=False), 1.5)
