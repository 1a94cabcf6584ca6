"""optimum generating text from its own exports, with a cache of keys and values."""

import pytest

from tests.clients.on_both_runtimes import on_both_runtimes

REQUIREMENTS = ["optimum-onnx[onnxruntime]==0.1.0", "torch==2.13.0"]
MODELS = {
    "distilbert/distilgpt2": ("ORTModelForCausalLM", "The weather today is", "Once upon a time, in a small town,"),
    "google-t5/t5-small": (
        "ORTModelForSeq2SeqLM",
        "translate English to German: The house is small.",
        "translate English to French: Thank you.",
    ),
}


def exported(client, name, class_name):
    folder = client.folder / "exports" / name
    if not (folder / "whole").exists():
        task = "text-generation-with-past" if "Causal" in class_name else "text2text-generation-with-past"
        client.run("-m", "optimum.commands.optimum_cli", "export", "onnx", "--model", name, "--task", task, folder)
        (folder / "whole").touch()
    return folder


@pytest.mark.parametrize("name", MODELS)
def test_the_tokens_are_those_of_onnx_runtime(client, name):
    class_name, *prompts = MODELS[name]
    ours, theirs = on_both_runtimes(
        client, "generate_text.py", class_name, exported(client, name, class_name), *prompts
    )
    assert ours == theirs
    assert all(text and text != prompt for text, prompt in zip(ours["texts"], prompts, strict=True))
