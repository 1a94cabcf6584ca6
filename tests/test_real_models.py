"""Public models from huggingface.co, against ONNX Runtime and transformers."""

import itertools

import numpy as np
import onnxruntime
import pytest
import smollm2
import torch
from huggingface_hub import hf_hub_download
from transformers import AutoModelForCausalLM, AutoTokenizer

import nputwin
from nputwin.jit.compiler import counts
from tests.support import assert_same_bits, refusal


def minilm_feed(batch, length):
    random = np.random.default_rng(length)
    mask = np.arange(length) < random.integers(1, length + 1, (batch, 1))
    ids, types = random.integers(0, 30522, mask.shape), random.integers(0, 2, mask.shape)
    return {"input_ids": ids, "attention_mask": mask.astype(np.int64), "token_type_ids": types}


def test_minilm_matches_onnx_runtime_with_every_step_compiled(request):
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    ours, theirs = nputwin.InferenceSession(path), onnxruntime.InferenceSession(path)
    assert ours.explain(minilm_feed(1, 128)).splitlines()[0].endswith("all compiled")
    ours.run(None, minilm_feed(1, 128))
    before = counts.copy()
    for shape in [(1, 1), (1, 7), (1, 128), (3, 33), (8, 64), (2, 512)]:
        feed = minilm_feed(*shape)
        np.testing.assert_allclose(ours.run(None, feed)[0], theirs.run(None, feed)[0], rtol=0, atol=1e-4, strict=True)
    assert counts == before or request.config.getoption("--device") == "cuda"  # a GPU's kernels have a few variants

    feed = minilm_feed(2, 40)
    assert_same_bits(nputwin.InferenceSession(path, threads=1).run(None, feed)[0], ours.run(None, feed)[0])
    feed["input_ids"][1, 5] = 30522
    with refusal(nputwin.InvalidInput, "model.onnx", "'/embeddings/word_embeddings/Gather'", "index 30522"):
        ours.run(None, feed)
    with refusal(nputwin.InvalidInput, "'/embeddings/Add_1'", "[1, 513, 384]", "[1, 512, 384]"):
        ours.run(None, minilm_feed(1, 513))


@pytest.mark.filterwarnings("ignore")
def test_smollm2_gives_the_greedy_tokens_of_transformers():
    tokenizer = AutoTokenizer.from_pretrained(smollm2.REPOSITORY)
    oracle = AutoModelForCausalLM.from_pretrained(smollm2.REPOSITORY, dtype=torch.float32)
    config, model = smollm2.build("float32")
    assert {"NPURmsNorm", "NPURotaryMul", "NPUScaledMaskedSoftmax"} <= {node.op_type for node in model.graph.node}
    session = nputwin.InferenceSession(model)
    for prompt in ("A neural processing unit is", "def fibonacci(n):\n    "):
        ids = tokenizer(prompt, return_tensors="pt")
        expected = oracle.generate(**ids, max_new_tokens=32, do_sample=False)[0, ids.input_ids.shape[1] :].tolist()
        assert (
            list(itertools.islice(smollm2.greedy(session, config, ids.input_ids[0].tolist(), "float32"), 32))
            == expected
        )
