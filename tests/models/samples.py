"""Sample inputs. Each function here returns a function from a NumPy generator to an array."""

import numpy as np


def noise(*shape, scale=1.0):
    return lambda random: scale * random.standard_normal(shape, np.float32)


def constant(values, dtype=np.float32):
    return lambda random: np.array(values, dtype)


def zeros(*shape):
    return constant(np.zeros(shape))


def tokens(length, vocabulary, batch=1, dtype=np.int64):
    return lambda random: random.integers(4, vocabulary, (batch, length), dtype)


def padding_mask(length):
    """The last sixteenth of the row is padding."""
    return constant([np.arange(length) < length - length // 16], np.int64)


def _channels_first(image, normalised):
    pixels = np.asarray(image, np.float32).transpose(2, 0, 1) / 255
    return np.ascontiguousarray(2 * pixels - 1 if normalised else pixels)


def photo(size, normalised=True):
    """A random crop of the portrait that Matplotlib ships, from -1 to 1 if `normalised` and otherwise from 0 to 1."""

    def make(random):
        from matplotlib import cbook
        from PIL import Image

        with Image.open(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)) as image:
            left, top = random.integers(0, 100, 2).tolist()
            crop = image.resize((size, size), box=(left, top, left + 400, top + 480))
        return _channels_first(crop, normalised)[None]

    return make


def printed_text(height, width, batch=1):
    """Lines of black words on white, from -1 to 1."""

    def page(random):
        from PIL import Image, ImageDraw

        image, words = Image.new("RGB", (width, height), "white"), ["Invoice", "total", "due", "42.50", "March", "Road"]
        for top in range(4, height - 24, 48):
            ImageDraw.Draw(image).text(
                (4, top), " ".join(random.choice(words, 8)), "black", font_size=min(30, height - 8)
            )
        return _channels_first(image, normalised=True)

    return lambda random: np.stack([page(random) for _ in range(batch)])


def voice(*shape, peak=0.5):
    """Bursts of a gliding tone with harmonics at 16 kHz, over a little noise."""

    def make(random):
        seconds = np.arange(np.prod(shape)) / 16_000
        phase = 2 * np.pi * (random.uniform(110, 220) * seconds + 2 * np.sin(5 * seconds))
        tone = sum(np.sin(harmonic * phase) / harmonic for harmonic in range(1, 20))
        wave = tone * np.maximum(np.sin(9 * seconds), 0) + 0.01 * random.standard_normal(len(seconds))
        return (peak * wave / abs(wave).max()).astype(np.float32).reshape(shape)

    return make
