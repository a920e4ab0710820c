"""Generated inputs: in place of calibration data, and as the sample that a build ships."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import fft

from graphfix.data.inputs import MOST_IN_A_SETTING, Feeds, InputSpec, image_tensor
from graphfix.data.preprocess import Preprocess

LEAVES = 900


def generated_feeds(inputs: Sequence[InputSpec], preprocess: Preprocess, rng: np.random.Generator) -> Feeds:
    feeds = {}
    for spec in inputs:
        if spec.layout:
            feeds[spec.name] = image_tensor(dead_leaves(spec.size, rng), spec, preprocess)
        elif np.dtype(spec.dtype).kind == "f":
            feeds[spec.name] = rng.standard_normal(spec.shape).astype(spec.dtype)
        else:
            # Integers are usually indices, and zero is the one index that is always valid.
            feeds[spec.name] = np.zeros(spec.shape, spec.dtype)
    return feeds


def feeds_like(samples: Sequence[Feeds], inputs: Sequence[InputSpec], rng: np.random.Generator) -> Feeds:
    """With the samples' mean, deviation and range in each channel, and nothing of what they show."""
    return {spec.name: _like(np.stack([feeds[spec.name] for feeds in samples]), spec, rng) for spec in inputs}


def _like(values: np.ndarray, spec: InputSpec, rng: np.random.Generator) -> np.ndarray:
    if spec.layout:
        pattern = image_tensor(dead_leaves(spec.size, rng), replace(spec, dtype="float32"), Preprocess())
    elif values[0].size <= MOST_IN_A_SETTING:  # Such as a size or a ratio, which must stay valid.
        return np.asarray(np.sort(values, axis=0)[len(values) // 2])
    elif values.dtype.kind != "f":  # Likewise indices and masks.
        return rng.choice(values.ravel(), spec.shape)
    else:
        pattern = rng.standard_normal(spec.shape)
    channels = None if len(spec.shape) != 4 else 4 if spec.layout == "NHWC" else 2
    # With few values in a channel, its mean would be a value of the samples.
    is_by_channel = channels is not None and values[0].size > MOST_IN_A_SETTING * values.shape[channels]
    axes = tuple(axis for axis in range(values.ndim) if not is_by_channel or axis != channels)
    some = values[:, :, :, :: 1 + values[0].size // 2**16] if spec.layout else values
    mean, deviation = (np.asarray(f(some, axes, np.float64, keepdims=True))[0] for f in (np.mean, np.std))
    made = ((pattern - pattern.mean()) / (pattern.std() or 1) * deviation + mean).clip(values.min(), values.max())
    return (made if values.dtype.kind == "f" else np.rint(made)).astype(spec.dtype)


def dead_leaves(size: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    """Textured shapes of every size, piled up: the edges, spectrum and colours of a photograph."""
    width, height = size
    leaf_at = _pile_leaves(width, height, rng)
    brightness = rng.normal(rng.uniform(85, 145), rng.uniform(35, 65), (LEAVES, 1))
    tint = rng.normal(0, 10, 3) + rng.normal(0, rng.uniform(6, 28), (LEAVES, 3))
    colours = (brightness + tint).astype(np.float32)
    roughness = rng.exponential(20, LEAVES).astype(np.float32)
    texture = roughness[leaf_at] * _pink_noise(width, height, rng)
    pixels = colours.take(leaf_at, 0) + texture[..., None]
    # A lens never gives an edge that is one pixel wide.
    pixels[1:] += 0.3 * (pixels[:-1] - pixels[1:])
    pixels[:, 1:] += 0.3 * (pixels[:, :-1] - pixels[:, 1:])
    return pixels.clip(0, 255).astype(np.uint8)


def _pile_leaves(width: int, height: int, rng: np.random.Generator) -> np.ndarray:
    """The index of the top leaf at each pixel."""
    leaf_at = np.zeros((height, width), np.intp)
    longest = max(width, height)
    # Radii with density 1/r^3 look the same at every scale.
    radii = rng.uniform((longest / 2) ** -2, (longest / 50) ** -2, LEAVES) ** -0.5
    centres = rng.uniform(0, (width, height), (LEAVES, 2))
    reaches = radii[:, None] * np.exp(rng.normal(0, 0.5, (LEAVES, 1)) * (1, -1))
    powers = rng.choice((1, 2, 2, 8), LEAVES)  # diamond, ellipse or nearly a rectangle
    leaves = np.column_stack([centres, reaches, powers]).tolist()
    for leaf, (x, y, reach_x, reach_y, power) in enumerate(leaves):
        left, right = max(0, int(x - reach_x)), min(width, int(x + reach_x) + 1)
        top, bottom = max(0, int(y - reach_y)), min(height, int(y + reach_y) + 1)
        across = np.abs((np.arange(left, right) - x) / reach_x) ** power
        down = np.abs((np.arange(top, bottom) - y) / reach_y) ** power
        leaf_at[top:bottom, left:right][across <= 1 - down[:, None]] = leaf
    return leaf_at


def _pink_noise(width: int, height: int, rng: np.random.Generator) -> np.ndarray:
    """Unit-variance noise whose amplitude falls as 1/f."""
    frequency = np.hypot(fft.fftfreq(height)[:, None], fft.rfftfreq(width)).astype(np.float32)
    frequency[0, 0] = np.inf
    spectrum = fft.rfft2(rng.standard_normal((height, width), np.float32)) / frequency
    noise = fft.irfft2(spectrum, (height, width))
    return noise / noise.std()
