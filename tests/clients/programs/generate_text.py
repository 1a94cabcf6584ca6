"""Continue two prompts of unequal length with optimum, with IO binding and without, and print the tokens as JSON."""

import json
import sys

import onnxruntime
import optimum.onnxruntime
from transformers import AutoTokenizer

class_name, folder, *prompts = sys.argv[1:]
tokenizer = AutoTokenizer.from_pretrained(folder, padding_side="left" if "Causal" in class_name else "right")
tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
inputs = tokenizer(prompts, return_tensors="pt", padding=True)
model = getattr(optimum.onnxruntime, class_name).from_pretrained(folder)
tokens = []
for model.use_io_binding in (False, True):
    tokens.append(model.generate(**inputs, max_new_tokens=12, do_sample=False).tolist())
texts = tokenizer.batch_decode(tokens[0], skip_special_tokens=True)
print(json.dumps({"runtime": onnxruntime.__name__, "tokens": tokens, "texts": texts}))
