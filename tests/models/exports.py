"""Public models as PyTorch modules with plain tensors in and out, and their export to ONNX."""

import warnings
from functools import partial

import torch
import transformers
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import nn

transformers.logging.set_verbosity_error()  # loading would report between the rows of a benchmark's table
transformers.logging.disable_progress_bar()


def export(module, feed, path, outputs=("logits",), symbolic=None):
    """`symbolic` names the axes of each input that stay symbolic, besides the batch."""
    axes = {name: {0: "batch", **(symbolic or {}).get(name, {})} for name in feed}
    inputs = tuple(map(torch.from_numpy, feed.values()))
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        names = {"input_names": list(feed), "output_names": list(outputs), "dynamic_axes": axes}
        torch.onnx.export(module.eval(), inputs, path, opset_version=17, dynamo=False, **names)


class _Block(nn.Module):
    """A residual block, with the names that timm gives its weights. `layers` has (outputs, kernel, stride)."""

    def __init__(self, inputs, layers):
        super().__init__()
        self.count, channels = len(layers), inputs
        for number, (outputs, kernel, stride) in enumerate(layers, 1):
            self.add_module(f"conv{number}", nn.Conv2d(channels, outputs, kernel, stride, kernel // 2, bias=False))
            self.add_module(f"bn{number}", nn.BatchNorm2d(outputs))
            channels = outputs
        stride = max(stride for _, _, stride in layers)
        shortcut = [nn.Conv2d(inputs, channels, 1, stride, bias=False), nn.BatchNorm2d(channels)]
        self.downsample = nn.Sequential(*shortcut if (inputs, stride) != (channels, 1) else ())

    def forward(self, x):
        y = x
        for number in range(1, self.count + 1):
            y = getattr(self, f"bn{number}")(getattr(self, f"conv{number}")(y))
            y = y.relu() if number < self.count else y
        return (y + self.downsample(x)).relu()


class ResNet(nn.Module):
    """ResNet-18 or -50 with timm's weights. timm itself would bring in torchvision."""

    def __init__(self, depth):
        super().__init__()
        self.conv1, self.bn1, channels = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64), 64
        for stage, count in enumerate({18: (2, 2, 2, 2), 50: (3, 4, 6, 3)}[depth]):
            width, blocks = 64 << stage, []
            for stride in [2 if stage else 1, *[1] * (count - 1)]:
                basic = [(width, 3, stride), (width, 3, 1)]
                layers = basic if depth == 18 else [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]
                blocks.append(_Block(channels, layers))
                channels = layers[-1][0]
            self.add_module(f"layer{stage + 1}", nn.Sequential(*blocks))
        self.fc = nn.Linear(channels, 1000)
        self.load_state_dict(load_file(hf_hub_download(f"timm/resnet{depth}.a1_in1k", "model.safetensors")))

    def forward(self, x):
        x = nn.functional.max_pool2d(self.bn1(self.conv1(x)).relu(), 3, 2, 1)
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(nn.functional.adaptive_avg_pool2d(x, 1).flatten(1))


class Calling(nn.Module):
    def __init__(self, model, call):
        super().__init__()
        self.model, self.call = model, call

    def forward(self, *inputs):
        return self.call(self.model, *inputs)


def mobilenet_v2():
    """The architecture with seeded weights. Its batch norms are fitted to noise, so that no layer fades out."""
    torch.manual_seed(0)
    config = transformers.MobileNetV2Config(num_labels=1000, tf_padding=False)
    model = transformers.MobileNetV2ForImageClassification(config).train()
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1.0
    with torch.no_grad():
        model(torch.randn(2, 3, 224, 224))
    return Calling(model, lambda model, image: model(image).logits)


def vit():
    model = transformers.ViTForImageClassification.from_pretrained("google/vit-base-patch16-224")
    return Calling(model, lambda model, image: model(image).logits)


def bert(repository):
    def encode(model, tokens, mask, types):
        bias = torch.where(mask[:, None, None].bool(), 0.0, torch.finfo(torch.float32).min)
        return model(tokens, attention_mask=bias, token_type_ids=types).last_hidden_state

    return Calling(transformers.BertModel.from_pretrained(repository, add_pooling_layer=False), encode)


def gpt2():
    """Takes the tokens, their positions, the mask, and each layer's keys and values; gives logits and the new cache."""

    def step(model, tokens, positions, mask, *past):
        cache = transformers.DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        seen = (torch.arange(mask.shape[1]) <= positions[:, None, :, None]) & mask[:, None, None].bool()
        bias = torch.where(seen, 0.0, torch.finfo(torch.float32).min)
        logits = model(tokens, position_ids=positions, attention_mask=bias, past_key_values=cache).logits
        return logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))

    return Calling(transformers.GPT2LMHeadModel.from_pretrained("openai-community/gpt2"), step)


def _whisper():
    return transformers.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")


def whisper_encoder():
    return Calling(_whisper(), lambda model, features: model.model.encoder(features).last_hidden_state)


def whisper_decoder():
    def decode(model, tokens, encoded):
        places = torch.arange(tokens.shape[1])
        bias = torch.where(places <= places[:, None], 0.0, torch.finfo(torch.float32).min)[None, None]
        hidden = model.model.decoder(tokens, attention_mask=bias, encoder_hidden_states=encoded, use_cache=False)
        return model.proj_out(hidden.last_hidden_state)

    return Calling(_whisper(), decode)


MODULES = {
    "resnet18": partial(ResNet, 18),
    "resnet50": partial(ResNet, 50),
    "bert": partial(bert, "google-bert/bert-base-uncased"),
    **dict.fromkeys(("minilm", "minilm_8x256"), partial(bert, "sentence-transformers/all-MiniLM-L6-v2")),
    **{build.__name__: build for build in (mobilenet_v2, vit, gpt2, whisper_encoder, whisper_decoder)},
}
