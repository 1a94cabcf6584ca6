"""What users of transformers and diffusers run, on the device that is named. It prints its results as JSON.

python npu_scripts.py JOB cpu
python -m nputwin.compat torch_npu npu_scripts.py JOB npu
"""

import json
import sys

import torch
import transformers

JOB, DEVICE = sys.argv[1:]
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPTS = ["The capital of France is", "A neural processing unit is a chip that"]


def generated(model, tokenizer, prompts):
    inputs = tokenizer(prompts, return_tensors="pt", padding=True).to(DEVICE)
    found = model.generate(
        **inputs, max_new_tokens=8, do_sample=False, output_logits=True, return_dict_in_generate=True
    )
    return {"text": tokenizer.batch_decode(found.sequences), "numbers": found.logits[0][:, :999].flatten().tolist()}


def smollm2():
    attention = "flash_attention_2" if DEVICE == "npu" else "sdpa"
    model = transformers.AutoModelForCausalLM.from_pretrained(
        SMOLLM2, dtype=torch.float16, attn_implementation=attention
    )
    return generated(
        model.to(DEVICE), transformers.AutoTokenizer.from_pretrained(SMOLLM2, padding_side="left"), PROMPTS
    )


def flan_t5():
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(name := "google/flan-t5-small").to(DEVICE)
    with torch.autocast(DEVICE, torch.bfloat16):
        return generated(model, transformers.AutoTokenizer.from_pretrained(name), ["translate to German: Thank you."])


def diffusion():
    import diffusers
    from diffusers.models.attention_processor import AttnProcessor2_0, AttnProcessorNPU

    torch.manual_seed(0)
    blocks = {"down_block_types": ["DownBlock2D", "AttnDownBlock2D"], "up_block_types": ["AttnUpBlock2D", "UpBlock2D"]}
    unet = diffusers.UNet2DModel(16, block_out_channels=[32, 64], layers_per_block=1, attention_head_dim=16, **blocks)
    for module in unet.modules():
        if hasattr(module, "set_processor"):
            module.set_processor(AttnProcessorNPU() if DEVICE == "npu" else AttnProcessor2_0())
    pipeline = diffusers.DDIMPipeline(unet.half(), diffusers.DDIMScheduler()).to(DEVICE)
    image = pipeline(generator=torch.Generator().manual_seed(0), num_inference_steps=3, output_type="np").images
    return {"text": [], "numbers": image.flatten().tolist()}


def fine_tuning():
    model = transformers.AutoModelForCausalLM.from_pretrained(SMOLLM2, dtype=torch.float32, num_hidden_layers=4)
    inputs = transformers.AutoTokenizer.from_pretrained(SMOLLM2)(PROMPTS[1], return_tensors="pt").to(DEVICE)
    optimiser, losses = torch.optim.AdamW(model.to(DEVICE).train().model.layers.parameters(), 1e-4), []
    for _ in range(20):
        model.zero_grad()
        (loss := model(**inputs, labels=inputs.input_ids).loss).backward()
        optimiser.step()
        losses.append(loss.item())
    return {"text": [losses[-1] < losses[0] / 2], "numbers": losses}


if __name__ == "__main__":
    print(json.dumps(globals()[JOB]()))
