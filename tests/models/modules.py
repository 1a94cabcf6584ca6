"""The architectures as PyTorch modules, at the widths of their small published variants.

Weights are downloaded where a builder names a repository, and are otherwise seeded.
"""

import contextlib
import os
import sys
import warnings
from functools import partial
from importlib import import_module

import torch
from torch import nn
from torch.nn.utils import parametrize

from tests.models.storage import installed

LIBRARIES = (
    *("diffusers==0.43.0", "monai==1.6.2", "onnxscript==0.7.2", "spandrel==0.4.2", "timm==1.0.32"),
    *("torchvision==0.28.0", "ultralytics==8.4.190"),
    *("certifi", "charset-normalizer", "einops", "onnx-ir", "opencv-python-headless", "requests", "urllib3"),
)
_FOLDER = installed("libraries", *LIBRARIES)
sys.path.append(str(_FOLDER))
# Ultralytics would otherwise look for a network, report to its makers and write to the home folder.
os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="0", YOLO_VERBOSE="0", YOLO_CONFIG_DIR=str(_FOLDER))
if torch.version.cuda is None and "torchvision" not in sys.modules:
    # Torchvision's native library needs CUDA's. No model here calls it, but importing needs these two declared.
    for _operator in ("nms", "qnms"):
        torch.library.define(f"torchvision::{_operator}", "(Tensor dets, Tensor scores, float iou_threshold) -> Tensor")

_WEIGHTED = (nn.Linear, nn.modules.conv._ConvNd)


class Calling(nn.Module):
    """Gives `call(model, *inputs)`, so that plain tensors go in and out."""

    def __init__(self, model, call):
        super().__init__()
        self.model, self.call = model, call

    def forward(self, *inputs):
        return self.call(self.model, *inputs)


def _fit_weights(layer, inputs, output):
    """Scale the weights so that the products have a mean square of 1, as LSUV initialisation does."""
    bias = 0 if layer.bias is None else layer.bias
    bias = bias if isinstance(layer, nn.Linear) or layer.bias is None else bias.view(-1, *[1] * (output.ndim - 2))
    size = (output - bias).square().mean().sqrt()
    size = size if size > 0 else 1
    layer.weight /= size
    return (output - bias) / size + bias


def _fit_statistics(norm, inputs):
    """Most of each channel's mean is taken out. Taking all of it would make a deep random network chaotic."""
    channels = inputs[0].transpose(0, 1).flatten(1)
    norm.running_mean.copy_(channels.mean(1) * (0.7 if channels.shape[1] >= 16 else 0))
    variance = (channels - norm.running_mean[:, None]).square().mean(1)
    norm.running_var.copy_(variance + 0.1 * variance.mean())


@torch.no_grad()
def _seed_weights(module, inputs):
    """Give every layer values of a trained network's size, where libraries start many at 0, 1 or 1e-6."""
    for name, values in module.named_parameters():
        if values.numel() > 1 and values.min() == values.max() and values.is_floating_point():
            is_gain = values.max() > 0.5 or (name.endswith("weight") and values.ndim == 1)
            values.uniform_(0.5, 1.2) if is_gain else values.normal_(0, 0.1)
    hooks = []
    for layer in module.modules():
        if isinstance(layer, _WEIGHTED) and layer.weight.requires_grad:  # a frozen layer holds a fixed formula
            layer.weight.normal_(0, layer.weight[0].numel() ** -0.5)
            hooks.append(layer.register_forward_hook(_fit_weights))
        elif isinstance(layer, nn.modules.batchnorm._BatchNorm):
            hooks.append(layer.register_forward_pre_hook(_fit_statistics))
    module(*inputs)
    for hook in hooks:
        hook.remove()


def build(name, feed):
    torch.manual_seed(0)
    with warnings.catch_warnings(action="ignore"):
        module = _BUILDERS[name]().eval()
        for layer in list(module.modules()):
            for tensor in list(layer.parametrizations) if parametrize.is_parametrized(layer) else ():
                parametrize.remove_parametrizations(layer, tensor)  # weight norm, which is folded for deployment
        if not any(getattr(layer, "name_or_path", "") for layer in module.modules()):
            _seed_weights(module, [torch.from_numpy(array) for array in feed.values()])
    return module


def export(module, feed, path, exporter):
    """Dynamo's exporter has its defaults, so fixed shapes. TorchScript's has opset 17 and a symbolic batch."""
    options = {"external_data": False, "verbose": False}
    if exporter == "torchscript":
        options = {"dynamo": False, "opset_version": 17, "dynamic_axes": {name: {0: "batch"} for name in feed}}
    inputs = tuple(map(torch.from_numpy, feed.values()))
    with warnings.catch_warnings(action="ignore"), torch.no_grad(), contextlib.redirect_stdout(sys.stderr):
        torch.onnx.export(module, inputs, path, input_names=list(feed), **options)


def _timm(name):
    return import_module("timm").create_model(name, exportable=True)


def _from(module, name, /, **options):
    return getattr(import_module(module), name)(**options)


def _torchvision(name, **options):
    return import_module("torchvision.models").get_model(name, **options)


def _transformers(name, *outputs, repository=None, **config):
    transformers = import_module("transformers")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    kind = getattr(transformers, name)
    model = kind.from_pretrained(repository) if repository else kind(kind.config_class(**config))
    return Calling(model, lambda model, *inputs: _pick(model(*inputs), outputs))


def _pick(result, outputs):
    return tuple(result[name] for name in outputs) if outputs else result


def _sizes(hidden, layers, heads, intermediate):
    names = ("hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size")
    return dict(zip(names, (hidden, layers, heads, intermediate), strict=True))


def _yolo(kind, config):
    """As Ultralytics prepares it for export, except that the exporter folds the batch norms."""
    model = _from("ultralytics.nn.tasks", kind, cfg=config, verbose=False)
    head = model.model[-1]
    head.export, head.format, head.dynamic = True, "onnx", False
    return model


def _ssdlite():
    """The scores and offsets of every anchor."""
    model = _torchvision("ssdlite320_mobilenet_v3_large", weights_backbone=None)
    return Calling(model, lambda model, image: tuple(model.head(list(model.backbone(image).values())).values()))


def _deeplab_v3():
    model = _torchvision("deeplabv3_mobilenet_v3_large", weights_backbone=None)
    return Calling(model, lambda model, image: model(image)["out"])


def _rt_detr_r18():
    stages = {"depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512], "layer_type": "basic", "out_indices": [2, 3, 4]}
    return _transformers(
        "RTDetrForObjectDetection",
        *("logits", "pred_boxes"),
        backbone_config=_from("transformers", "RTDetrResNetConfig", **stages),
        freeze_backbone_batch_norms=False,
        encoder_in_channels=[128, 256, 512],
        hidden_expansion=0.5,
        decoder_layers=3,
        num_labels=80,
    )


def _ddpm_unet():
    """The U-Net of Ho et al. for CIFAR-10."""
    model = _from(
        "diffusers",
        "UNet2DModel",
        block_out_channels=(128, 256, 256, 256),
        down_block_types=("DownBlock2D", "AttnDownBlock2D", "DownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "UpBlock2D", "AttnUpBlock2D", "UpBlock2D"),
        attention_head_dim=None,
        downsample_padding=0,
    )
    return Calling(model, lambda model, *inputs: model(*inputs).sample)


class _Crnn(nn.Module):
    """The text recogniser of Shi et al.: seven convolutions and two bidirectional LSTMs."""

    def __init__(self):
        super().__init__()
        pools = {0: (2, 2), 1: (2, 2), 3: (2, (2, 1), (0, 1)), 5: (2, (2, 1), (0, 1))}
        self.features, channels = nn.Sequential(), 3
        for number, width in enumerate((64, 128, 256, 256, 512, 512, 512)):
            self.features.append(nn.Conv2d(channels, width, 2) if number == 6 else nn.Conv2d(channels, width, 3, 1, 1))
            self.features.extend([nn.BatchNorm2d(width), nn.ReLU()] if number in (2, 4, 6) else [nn.ReLU()])
            self.features.extend([nn.MaxPool2d(*pools[number])] if number in pools else [])
            channels = width
        self.lstm, self.classifier = nn.LSTM(512, 256, 2, bidirectional=True), nn.Linear(512, 37)

    def forward(self, image):
        return self.classifier(self.lstm(self.features(image).squeeze(2).permute(2, 0, 1))[0]).log_softmax(-1)


class _DeepSpeech2(nn.Module):
    """The speech recogniser of Amodei et al.: two convolutions, and here three bidirectional GRUs of 512."""

    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(
            *(nn.Conv2d(1, 32, (41, 11), 2, (20, 5)), nn.BatchNorm2d(32), nn.Hardtanh(0, 20)),
            *(nn.Conv2d(32, 32, (21, 11), (2, 1), (10, 5)), nn.BatchNorm2d(32), nn.Hardtanh(0, 20)),
        )
        self.gru, self.classifier = nn.GRU(32 * 41, 512, 3, bidirectional=True), nn.Linear(1024, 29)

    def forward(self, spectrogram):
        return self.classifier(self.gru(self.features(spectrogram).flatten(1, 2).permute(2, 0, 1))[0]).log_softmax(-1)


class _LstmLanguageModel(nn.Module):
    """The medium model of Zaremba et al."""

    def __init__(self):
        super().__init__()
        self.embedding, self.lstm = nn.Embedding(10_000, 650), nn.LSTM(650, 650, 2, batch_first=True)
        self.decoder = nn.Linear(650, 10_000)

    def forward(self, tokens):
        return self.decoder(self.lstm(self.embedding(tokens))[0])


_HIDDEN, _MONAI, _SPANDREL = "last_hidden_state", "monai.networks.nets", "spandrel.architectures"
_BUILDERS = {
    "convnext_atto": partial(_timm, "convnext_atto"),
    "deit_tiny": partial(_timm, "deit_tiny_patch16_224"),
    "densenet121": partial(_torchvision, "densenet121"),
    "efficientnet_b0": partial(_timm, "tf_efficientnet_b0"),
    "efficientvit_b1": partial(_timm, "efficientvit_b1"),
    "ghostnet": partial(_timm, "ghostnet_100"),
    "inception_v3": partial(_timm, "inception_v3"),
    "levit_128s": partial(_timm, "levit_128s"),
    "mobilenet_v3": partial(_torchvision, "mobilenet_v3_large"),
    "mobilevit_xxs": partial(_timm, "mobilevit_xxs"),
    "poolformer_s12": partial(_timm, "poolformer_s12"),
    "regnet_y_400mf": partial(_torchvision, "regnet_y_400mf"),
    "shufflenet_v2": partial(_torchvision, "shufflenet_v2_x1_0"),
    "swin_tiny": partial(_timm, "swin_tiny_patch4_window7_224"),
    "rt_detr_r18": _rt_detr_r18,
    "ssdlite": _ssdlite,
    "yolos_tiny": partial(
        _transformers, "YolosForObjectDetection", "logits", "pred_boxes", num_labels=91, **_sizes(192, 12, 3, 768)
    ),
    "yolov8n": partial(_yolo, "DetectionModel", "yolov8n.yaml"),
    "yolov10n": partial(_yolo, "DetectionModel", "yolov10n.yaml"),
    "deeplab_v3": _deeplab_v3,
    "depth_anything_small": partial(_transformers, "DepthAnythingForDepthEstimation", "predicted_depth"),
    "segformer_b0": partial(_transformers, "SegformerForSemanticSegmentation", "logits", num_labels=150),
    "unet": partial(_from, _MONAI, "BasicUNet", spatial_dims=2, in_channels=3),
    "yolo11n_seg": partial(_yolo, "SegmentationModel", "yolo11n-seg.yaml"),
    "crnn": _Crnn,
    "mgp_str_tiny": lambda: Calling(
        _transformers("MgpstrForSceneTextRecognition", hidden_size=192, num_attention_heads=3).model,
        lambda model, image: model(image).logits,
    ),
    "esrgan_6b": partial(_from, f"{_SPANDREL}.ESRGAN", "ESRGAN", num_blocks=6),
    "realesr_compact": partial(_from, f"{_SPANDREL}.Compact", "Compact"),
    "safmn": partial(_from, f"{_SPANDREL}.SAFMN", "SAFMN", dim=36),
    "swin2sr_light": partial(
        _transformers,
        *("Swin2SRForImageSuperResolution", "reconstruction"),
        embed_dim=60,
        depths=[6] * 4,
        num_heads=[6] * 4,
        upsampler="pixelshuffledirect",
    ),
    "ddpm_unet": _ddpm_unet,
    "taesd_decoder": lambda: _from("diffusers", "AutoencoderTiny").decoder,
    "conformer_small": partial(
        _transformers, "ParakeetEncoder", _HIDDEN, conv_kernel_size=31, subsampling_factor=4, **_sizes(176, 16, 4, 704)
    ),
    "moonshine_encoder": lambda: Calling(
        _transformers("MoonshineModel").model.encoder, lambda model, audio: model(audio)[_HIDDEN]
    ),
    "wav2vec2_base": partial(_transformers, "Wav2Vec2ForCTC", "logits", repository="facebook/wav2vec2-base-960h"),
    "encodec_decoder": lambda: _transformers("EncodecModel").model.decoder,
    "hifigan": partial(_transformers, "SpeechT5HifiGan"),
    "deepspeech2": _DeepSpeech2,
    "lstm_language_model": _LstmLanguageModel,
    "r2plus1d_18": partial(_torchvision, "r2plus1d_18"),
    "segresnet": partial(_from, _MONAI, "SegResNet"),
    "unet_3d": partial(
        *(_from, _MONAI, "UNet"),
        spatial_dims=3,
        in_channels=1,
        out_channels=2,
        num_res_units=2,
        channels=(16, 32, 64, 128, 256),
        strides=(2, 2, 2, 2),
    ),
    "albert_base": partial(_transformers, "AlbertModel", _HIDDEN, **_sizes(768, 12, 12, 3072)),
    "distilbert": partial(_transformers, "DistilBertModel", _HIDDEN, repository="distilbert/distilbert-base-uncased"),
    "electra_small": partial(_transformers, "ElectraModel", _HIDDEN),
    "llama_15m": partial(_transformers, "LlamaForCausalLM", "logits", use_cache=False, **_sizes(288, 6, 6, 768)),
    "modernbert_17m": partial(_transformers, "ModernBertModel", _HIDDEN, **_sizes(256, 7, 4, 384)),
    "t5_small_encoder": partial(_transformers, "T5EncoderModel", _HIDDEN, repository="google-t5/t5-small"),
}
