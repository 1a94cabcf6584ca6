"""Networks for MindSpore Lite's converter, as ONNX files with a feed. Only the catalogue's have trained weights."""

import warnings

import numpy as np
import onnx
import torch
import torch.nn.functional as F
import transformers
from torch import nn

from tests.models import catalogue


def _block(inputs, outputs, size=3, stride=1, groups=1, activation=nn.SiLU):
    convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups)
    nn.init.kaiming_normal_(convolution.weight)
    return nn.Sequential(convolution, activation())


class Detector(nn.Module):
    """YOLOv8's parts: split blocks, pyramid pooling, upsampling, and boxes decoded from a distribution."""

    def __init__(self, width=32, classes=20):
        super().__init__()
        self.stem = nn.Sequential(_block(3, width // 2, 3, 2), _block(width // 2, width, 3, 2))
        self.down = nn.ModuleList(_block(width << n, width << n + 1, 3, 2) for n in range(2))
        self.halves = nn.ModuleList(_block(width << n, width << n) for n in range(2))
        self.pooled, self.merged = _block(12 * width, 2 * width, 1), _block(4 * width, 2 * width)
        self.heads = nn.ModuleList(nn.Conv2d(2 * width, 64 + classes, 1) for _ in range(2))

    def forward(self, image):
        x, levels = self.stem(image), []
        for down, half in zip(self.down, self.halves, strict=True):
            kept, changed = down(x).chunk(2, 1)
            levels.append(x := torch.cat([kept, changed + half(changed)], 1))
        coarse = self.pooled(torch.cat([x, F.max_pool2d(x, 5, 1, 2), F.max_pool2d(x, 9, 1, 4)], 1))
        fine = self.merged(torch.cat([F.interpolate(coarse, scale_factor=2.0), levels[0]], 1))
        cells = torch.cat([head(x).flatten(2) for head, x in zip(self.heads, (fine, coarse), strict=True)], 2)
        sides = (cells[:, :64].reshape(1, 4, 16, -1).softmax(2) * torch.arange(16.0)[:, None]).sum(2)
        return torch.cat([sides[:, 2:] - sides[:, :2], sides[:, 2:] + sides[:, :2]], 1), cells[:, 64:].sigmoid()


class Generator(nn.Module):
    """The layers of segmentation, super-resolution and style transfer."""

    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(
            *(nn.ReflectionPad2d(1), nn.Conv2d(3, 16, 3), nn.InstanceNorm2d(16, affine=True), nn.PReLU(16)),
            *(nn.AvgPool2d(3, 2, 1, count_include_pad=False), nn.Conv2d(16, 16, 3, 1, 2, 2, 4), nn.LeakyReLU(0.2)),
            *(nn.ConvTranspose2d(16, 8, 3, 2, 1, 1), nn.Hardswish(), nn.BatchNorm2d(8), nn.ELU()),
            *(nn.ConvTranspose2d(8, 8, 4, 2, 1, groups=8), nn.Hardsigmoid(), nn.PixelShuffle(2)),
            *(nn.Upsample(scale_factor=0.5, mode="bilinear"), nn.Softplus(), nn.Conv2d(2, 3, 1), nn.Tanh()),
        )

    def forward(self, image):
        return self.layers(image)


class Reader(nn.Module):
    """A recogniser of text lines: convolutions, a two-way LSTM, and the best class of each column."""

    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(_block(3, 16, activation=nn.ReLU), nn.MaxPool2d((8, 2)))
        self.along, self.lstm = nn.Conv1d(16, 16, 3, padding=1), nn.LSTM(16, 24, bidirectional=True)
        self.classes = nn.Linear(48, 30)

    def forward(self, image):
        scores = self.classes(self.lstm(self.along(self.features(image).mean(2)).permute(2, 0, 1))[0]).log_softmax(2)
        return scores, scores.argmax(2)


class _First(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x):
        if x.is_floating_point():
            return self.model(x)[0]
        places = torch.arange(x.shape[1])
        mask = torch.where(places <= places[:, None], 0.0, -1e9)[None, None]
        return self.model(x, attention_mask=mask, position_ids=places[None])[0]


def _classifier():
    layers = [_block(3, 32, 3, 2, activation=nn.ReLU), _block(32, 32, 3, 1, 32, nn.ReLU6), nn.MaxPool2d(2)]
    layers += [_block(32, 64, activation=nn.ReLU), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    return nn.Sequential(*layers, nn.Linear(64, 96), nn.ReLU(), nn.Linear(96, 10))


def _small(name, **options):
    sizes = {"num_hidden_layers": 2, "hidden_size": 64, "num_attention_heads": 4, "intermediate_size": 128}
    config = getattr(transformers, f"{name}Config")(attn_implementation="eager", **sizes | options)
    return _First(getattr(transformers, f"{name}Model")(config))


def _image(*size):
    return np.random.default_rng(0).standard_normal((1, 3, *size), np.float32)


_TOKENS = np.random.default_rng(0).integers(0, 100, (1, 12))
_OWN = {
    "classifier": (_classifier, _image(32, 32)),
    "detector": (Detector, _image(320, 320)),
    "generator": (Generator, _image(24, 20)),
    "reader": (Reader, _image(16, 24)),
    "small_vit": (lambda: _small("ViT", image_size=32, patch_size=8), _image(32, 32)),
    "small_gpt2": (lambda: _small("GPT2", vocab_size=100, use_cache=False), _TOKENS),
    "small_llama": (lambda: _small("Llama", vocab_size=100, use_cache=False, num_key_value_heads=2), _TOKENS),
}
NAMES = ("resnet18", "mobilenet_v2", "minilm", *_OWN)


def load(name):
    """The path of an ONNX file that the converter takes, and a feed."""
    if name == "minilm":
        return catalogue.load(name)
    build, x = _OWN.get(name) or (lambda: catalogue.in_torch(name), _image(224, 224))

    def write(path):
        torch.manual_seed(0)
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            example = (torch.from_numpy(x),)
            torch.onnx.export(build().eval(), example, path, input_names=["x"], opset_version=13, dynamo=False)
        model = onnx.load(path)
        for node in model.graph.node:  # the converter refuses a pool that has this attribute, even if it is all ones
            for attribute in [a for a in node.attribute if a.name == "dilations" and node.op_type.endswith("Pool")]:
                node.attribute.remove(attribute)
        onnx.save(model, path)

    return catalogue._kept(f"mindspore_{name}", write), {"x": x}
