"""From Hugging Face to a model that works in float16: `python examples/flan_t5.py FOLDER`.

It exports google/flan-t5-small, saves sentences as samples, and repairs the model on them. It needs PyTorch and
transformers.
"""

import re
import subprocess
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import torch
import transformers

REPOSITORY = "google/flan-t5-small"


class Logits(torch.nn.Module):
    """The encoder, and the decoder over a whole answer."""

    def __init__(self) -> None:
        super().__init__()
        self.t5 = transformers.T5ForConditionalGeneration.from_pretrained(REPOSITORY, attn_implementation="eager")

    def forward(self, prompt: torch.Tensor, answer: torch.Tensor) -> torch.Tensor:
        places = torch.arange(answer.shape[1])
        causal = torch.where(places <= places[:, None], 0.0, torch.finfo(torch.float32).min)[None, None]
        return self.t5(prompt, decoder_input_ids=answer, decoder_attention_mask=causal, use_cache=False).logits


def samples(count: int) -> Iterator[dict[str, np.ndarray]]:
    """Sentences of Python's own manual. Yours should be like those that the model will meet."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(REPOSITORY)
    sentences = sorted(set(re.findall(r"(?<=\. )[A-Z][a-z ,]{40,160}\.", " ".join(" ".join(topics.values()).split()))))
    for sentence in np.random.default_rng(0).choice(sentences, count, replace=False):
        answer = [tokenizer.pad_token_id, *tokenizer(sentence).input_ids[:7]]
        yield {"prompt": np.array([tokenizer(f"Paraphrase: {sentence}").input_ids]), "answer": np.array([answer])}


def export(path: Path) -> None:
    feed = next(samples(1))
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        names = {
            "input_names": list(feed),
            "output_names": ["logits"],
            "dynamic_axes": {x: {1: f"{x}_length"} for x in feed},
        }
        torch.onnx.export(Logits().eval(), tuple(map(torch.from_numpy, feed.values())), path, dynamo=False, **names)


def main(folder: Path) -> int:
    (folder / "samples").mkdir(parents=True, exist_ok=True)
    export(folder / "model.onnx")
    for number, feed in enumerate(samples(32)):
        np.savez(folder / f"samples/{number:02}.npz", **feed)
    command = "repair model.onnx --samples samples --as float16 --max-error 0.01 -o fixed.onnx --html report.html"
    print(f"$ nputwin {command}", flush=True)
    return subprocess.run([sys.executable, "-m", "nputwin", *command.split()], cwd=folder).returncode


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1] if sys.argv[1:] else "flan-t5")))
