"""Build SmolLM2-135M-Instruct from its safetensors as ONNX with `npu::` operators, and continue a prompt.

Needs the `examples` extra, and downloads 270 MB from huggingface.co the first time.
"""

import argparse
import json
import time
from collections.abc import Iterator
from pathlib import Path

import llama
import ml_dtypes  # noqa: F401  (teaches NumPy the bfloat16 that the weights are stored in)
import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file
from tokenizers import Tokenizer

import nputwin

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
END_OF_TURN = 2


def build(dtype: str) -> tuple[llama.Config, onnx.ModelProto]:
    settings = json.loads(Path(hf_hub_download(REPOSITORY, "config.json")).read_bytes())
    config = llama.Config(
        layers=settings["num_hidden_layers"],
        heads=settings["num_attention_heads"],
        key_value_heads=settings["num_key_value_heads"],
        head_size=settings["hidden_size"] // settings["num_attention_heads"],
        epsilon=settings["rms_norm_eps"],
        rope_theta=settings["rope_theta"],
        longest=settings["max_position_embeddings"],
    )
    return config, llama.build(config, load_file(hf_hub_download(REPOSITORY, "model.safetensors")), dtype)


def greedy(session: nputwin.InferenceSession, config: llama.Config, prompt: list[int], dtype: str) -> Iterator[int]:
    """The most likely next token, again and again. Each step feeds back the key-value cache."""
    feed, token = llama.first_feed(config, [prompt], dtype), None
    while token != END_OF_TURN:
        logits, *caches = session.run(None, feed)
        yield (token := int(logits[0].argmax()))
        feed = dict(zip(feed, [np.array([[token]], np.int64), *caches], strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="A neural processing unit is")
    parser.add_argument("--tokens", type=int, default=40, help="the most tokens to add")
    parser.add_argument("--dtype", choices=("float32", "float16", "bfloat16"), default="float32")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--save", type=Path, metavar="FILE.onnx", help="also write the model")
    arguments = parser.parse_args()
    if not arguments.prompt or arguments.tokens < 1:
        parser.error("the prompt must not be empty, and --tokens must be at least 1")

    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    config, model = build(arguments.dtype)
    if arguments.save:
        onnx.save(model, arguments.save)
    session = nputwin.InferenceSession(model, device=arguments.device)
    stream = greedy(session, config, tokenizer.encode(arguments.prompt).ids, arguments.dtype)
    tokens, times = [], []
    for _, token in zip(range(arguments.tokens), stream, strict=False):
        tokens.append(token)
        times.append(time.perf_counter())
    print(arguments.prompt + tokenizer.decode(tokens))
    if len(times) > 1:
        print(f"\n{1 / np.median(np.diff(times)):.1f} tokens a second")


if __name__ == "__main__":
    main()
