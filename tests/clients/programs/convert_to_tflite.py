"""Write models with TensorFlow's converter: `python convert_to_tflite.py FOLDER NAME...`, where a NAME is MODEL.FORM.

The weights are random, and batch norms are fitted to the calibration data so that values keep their spread.
"""

import sys
import tempfile
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from keras import layers

RANDOM = np.random.default_rng(0)


def application(name, size=224, **options):
    model = getattr(keras.applications, name)(weights=None, input_shape=(size, size, 3), **options)
    for layer in model.layers:
        if isinstance(layer, layers.BatchNormalization):
            layer.momentum = 0.0
    model(RANDOM.uniform(-1, 1, (2, size, size, 3)).astype(np.float32), training=True)
    return keras.Model(model.input, model.output)


def encoder(length=128, width=256, depth=4):
    x = given = keras.Input((length, width), batch_size=1)
    for _ in range(depth):
        y = layers.LayerNormalization()(x)
        x = x + layers.MultiHeadAttention(4, width // 4)(y, y)
        x = x + layers.Dense(width)(layers.Dense(4 * width, "gelu")(layers.LayerNormalization()(x)))
    return keras.Model(given, x)


def unet(size=128, width=16):
    x, skips = (given := keras.Input((size, size, 3))), []
    for level in range(3):
        skips.append(x := layers.Conv2D(width << level, 3, padding="same", activation="relu")(x))
        x = layers.MaxPool2D()(x)
    x = layers.UpSampling2D(interpolation="bilinear")(layers.Conv2D(width * 4, 3, padding="same", dilation_rate=2)(x))
    x = layers.UpSampling2D()(layers.Conv2D(width * 2, 3, padding="same")(layers.Concatenate()([x, skips[2]])))
    x = layers.PReLU(keras.initializers.RandomUniform(0, 0.4), shared_axes=[1, 2])(layers.Concatenate()([x, skips[1]]))
    x = layers.Conv2DTranspose(width, 3, 2, "same", activation="elu")(x)
    return keras.Model(given, layers.Conv2D(4, 1, activation="sigmoid")(layers.Concatenate()([x, skips[0]])))


def classifier():
    stack = [keras.Input((16, 16, 3)), layers.Conv2D(32, 3, 2, activation="hard_swish"), layers.DepthwiseConv2D(3)]
    stack += [layers.LeakyReLU(), layers.Conv2D(48, 1), layers.AvgPool2D(2, padding="same"), layers.Flatten()]
    return keras.Sequential([*stack, layers.Dense(32, "tanh"), layers.Dense(10, "softmax")])


def pruned():
    model = classifier()
    model.set_weights([w * (RANDOM.random(w.shape[-1]) < 0.2) for w in model.get_weights()])
    return model


def recurrent():
    stack = [keras.Input((6, 40), batch_size=1), layers.Bidirectional(layers.LSTM(32, return_sequences=True))]
    return keras.Sequential([*stack, layers.GRU(24), layers.Dense(5)])


def text():
    stack = [keras.Input((12,), dtype="int32"), layers.Embedding(100, 32), layers.Conv1D(48, 3, padding="causal")]
    return keras.Sequential([*stack, layers.GlobalMaxPool1D(), layers.Dense(3, "log_softmax")])


class Detector(tf.Module):
    @tf.function(input_signature=[tf.TensorSpec([40, 5])])
    def detect(self, x):
        boxes = tf.concat([x[:, :2], x[:, :2] + tf.exp(x[:, 2:4])], 1)
        kept = tf.gather(boxes, tf.image.non_max_suppression(boxes, x[:, 4], 10, 0.3))
        return {"kept": kept, "top": tf.math.top_k(x[:, 4], 3).indices, "bright": tf.boolean_mask(x, x[:, 4] > 0)}


class Stream(tf.Module):
    """Two signatures that share a variable, which a branch and a loop also write."""

    def __init__(self):
        self.total = tf.Variable(tf.ones([4]))

    @tf.function(input_signature=[tf.TensorSpec([None, 4])])
    def add(self, rows):
        for index in tf.range(tf.shape(rows)[0]):
            self.total.assign_add(rows[index])
        if self.total[0] > 1:
            self.total.assign(self.total / 2)
        return {"total": self.total + 0.5}

    @tf.function(input_signature=[tf.TensorSpec([4])])
    def scale(self, factor):
        return {"scaled": self.total * factor}


MODELS = {
    "resnet50": lambda: application("ResNet50", classifier_activation=None),
    "inception_v3": lambda: application("InceptionV3", 299, classifier_activation=None),
    "efficientnet_b0": lambda: application("EfficientNetB0", classifier_activation=None),
    "mobilenet_v3": lambda: application("MobileNetV3Large", classifier_activation=None, include_preprocessing=False),
    "small_encoder": lambda: encoder(8, 32, 1),
    "small_unet": lambda: unet(16, 8),
    **{x.__name__.lower(): x for x in (encoder, unet, classifier, pruned, recurrent, text, Detector, Stream)},
}


def convert(model, form, folder):
    if isinstance(model, keras.Model):
        converter = tf.lite.TFLiteConverter.from_keras_model(model)
    else:
        functions = {name: getattr(model, name) for name in vars(type(model)) if not name.startswith("_")}
        tf.saved_model.save(model, folder, functions)
        converter = tf.lite.TFLiteConverter.from_saved_model(folder)
    if form != "float32":
        converter.optimizations = [
            tf.lite.Optimize.EXPERIMENTAL_SPARSITY if form == "sparse" else tf.lite.Optimize.DEFAULT
        ]
    if form == "float16":
        converter.target_spec.supported_types = [tf.float16]
    if form in ("int8", "uint8", "int16"):
        shape = (1, *model.inputs[0].shape[1:])
        converter.representative_dataset = lambda: ([RANDOM.uniform(-1, 1, shape).astype(np.float32)] for _ in range(2))
        converter.inference_input_type = converter.inference_output_type = tf.as_dtype(form)
        wide = tf.lite.OpsSet.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8
        converter.target_spec.supported_ops = [wide if form == "int16" else tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
    return converter.convert()


if __name__ == "__main__":
    for name in sys.argv[2:]:
        if not (path := Path(sys.argv[1], f"{name}.tflite")).exists():
            keras.utils.set_random_seed(0)
            model, form = name.split(".")
            with tempfile.TemporaryDirectory() as folder:
                path.write_bytes(convert(MODELS[model](), form, folder))
