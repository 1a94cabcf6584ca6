"""Real models with real inputs, for the studies. Each function exports its model and returns `count` samples.

Photographs come from scikit-image's wheel, and speech from espeak-ng.
"""

import io
import subprocess
from importlib.util import find_spec
from pathlib import Path

import flan_t5
import numpy as np
import transformers
from PIL import Image
from scipy.io import wavfile
from scipy.signal import resample_poly

from tests.models import exports

_PHOTOGRAPHS = ("astronaut.png", "chelsea.png", "coffee.png", "motorcycle_left.png", "rocket.jpg", "camera.png")


def _crops(count, side):
    random, folder = np.random.default_rng(0), Path(find_spec("skimage").origin).with_name("data")
    for number in range(count):
        image = Image.open(folder / _PHOTOGRAPHS[number % len(_PHOTOGRAPHS)]).convert("RGB")
        width = int(min(image.size) * random.uniform(0.6, 1))
        left, top = (random.integers(extent - width + 1) for extent in image.size)
        pixels = np.asarray(image.crop((left, top, left + width, top + width)).resize((side, side))) / 255
        yield {
            "image": ((pixels - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225))
            .transpose(2, 0, 1)[None]
            .astype("f", order="C")
        }


def _sentences(count):
    tokenizer = transformers.AutoTokenizer.from_pretrained(flan_t5.REPOSITORY)
    return [tokenizer.decode(x["prompt"][0, :-1]).partition(": ")[2] for x in flan_t5.samples(count)]


def flan_t5_small(path, count):
    flan_t5.export(path)
    return list(flan_t5.samples(count))


def detr(path, count):
    model = transformers.DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50", attn_implementation="eager")
    module, feeds = exports.Calling(model, lambda model, image: model(image)[:2]), list(_crops(count, 256))
    exports.export(module, feeds[0], path, ("logits", "boxes"))
    return feeds


def whisper_tiny(path, count):
    """The encoder and the decoder together, on the first five seconds."""
    processor, feeds = transformers.AutoProcessor.from_pretrained("openai/whisper-tiny"), []
    for sentence in _sentences(count):
        rate, sound = wavfile.read(io.BytesIO(subprocess.check_output(["espeak-ng", "--stdout", sentence])))
        features = processor(resample_poly(sound / 32768, 16000, rate), sampling_rate=16000).input_features
        feeds.append(
            {
                "features": np.float32(features)[..., :500].copy(),
                "tokens": np.array([processor.tokenizer(sentence).input_ids[:8]]),
            }
        )
    decoder = exports.whisper_decoder()
    encoder = decoder.model.model.encoder
    encoder.config.max_source_positions = encoder.embed_positions.num_embeddings = 250
    module = exports.Calling(decoder, lambda model, features, tokens: model(tokens, encoder(features)[0]))
    exports.export(module, feeds[0], path)
    return feeds


def resnet18(path, count):
    exports.export(exports.ResNet(18), (feeds := list(_crops(count, 224)))[0], path)
    return feeds


def minilm(path, count):
    tokenizer, feeds = transformers.AutoTokenizer.from_pretrained("sentence-transformers/all-MiniLM-L6-v2"), []
    for tokens in (np.array([tokenizer(x).input_ids]) for x in _sentences(count)):
        feeds.append({"tokens": tokens, "mask": np.ones_like(tokens), "types": np.zeros_like(tokens)})
    exports.export(exports.MODULES["minilm"](), feeds[0], path, symbolic={x: {1: "length"} for x in feeds[0]})
    return feeds
