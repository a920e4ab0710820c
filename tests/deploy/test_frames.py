"""Frames become the input that graphfix makes of the same picture. A network that copies its input shows it."""

import numpy as np
import onnx
import pytest
from PIL import Image
from support.graphs import Net

from graphfix import Preprocess
from graphfix.data.images import prepare
from graphfix.data.inputs import image_tensor
from graphfix.ir.runtime import input_specs

IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
SIZES = [(37, 22), (1, 1), (2, 301), (301, 2), (74, 44), (160, 90), (33, 47), (11, 7)]


def smooth_picture(width, height, seed):
    """Its colours are mild, so that NV12 holds them without clipping."""
    coarse = np.random.default_rng(seed).integers(60, 196, (1 + height // 3, 1 + width // 3, 3), dtype=np.uint8)
    return np.array(Image.fromarray(coarse).resize((width, height), Image.Resampling.BILINEAR))


def with_gaps(plane):
    wide = np.full((len(plane), plane[0].size + 5), 255, np.uint8)
    wide[:, :-5] = plane.reshape(len(plane), -1)
    return wide[:, :-5].reshape(plane.shape)


def nv12(picture):
    """The two planes, and the picture that they stand for, by BT.601."""
    to_rgb = np.array([[1.164, 0, 1.596], [1.164, -0.391, -0.813], [1.164, 2.018, 0]])
    yuv = np.rint(picture @ np.linalg.inv(to_rgb).T + (16, 128, 128))
    luma, chroma = yuv[..., 0], yuv[::2, ::2, 1:]
    spread = chroma.repeat(2, 0).repeat(2, 1)[: len(luma), : luma.shape[1]]
    shown = np.rint((np.dstack([luma, spread]) - (16, 128, 128)) @ to_rgb.T).clip(0, 255)
    return luma.astype(np.uint8), chroma.astype(np.uint8), shown.astype(np.uint8)


def copying_net(channels, form):
    net = Net()
    shape = (1, 22, 37, channels) if "nhwc" in form else (1, channels, 22, 37)
    x = net.input(*shape, dtype=onnx.TensorProto.UINT8 if "uint8" in form else onnx.TensorProto.FLOAT)
    moved = net.Transpose(x, perm=[0, 3, 1, 2]) if "nhwc" in form else x
    moved = net.Cast(moved, to=onnx.TensorProto.FLOAT) if "uint8" in form else moved
    copy = net.Conv(moved, np.ones((channels, 1, 1, 1)), group=channels)
    return net.model(copy, *([net.Sin(x)] if "shared" in form else []))


@pytest.mark.parametrize(
    ("channels", "form", "preprocess"),
    [
        (3, "float", Preprocess()),
        (3, "uint8 nhwc", Preprocess("stretch", bgr=True)),
        (3, "float shared", Preprocess("crop", **IMAGENET)),
        (3, "float nhwc", Preprocess("letterbox", bgr=True, **IMAGENET)),
        (1, "float", Preprocess("crop")),
    ],
)
def test_every_format_and_size(channels, form, preprocess, deployed):
    model = copying_net(channels, form)
    extremes = np.random.default_rng(0).choice(np.uint8([0, 255]), (12, 22, 37, 1)).repeat(3, 3)
    spec = input_specs(model)[0]
    samples = [{spec.name: image_tensor(each, spec, preprocess)} for each in extremes]
    library = deployed(model, samples=samples, preprocess=preprocess)
    assert library.notes["Input"].endswith("by way of a CPU stage" if "shared" in form else "the NPU's buffer")
    step = library.built.manifest["stages"][0]["outputs"][0]["scale"]
    for seed, size in enumerate(SIZES):
        picture = smooth_picture(*size, seed)
        luma, chroma, shown = nv12(picture)
        frames = [
            (picture, picture, "rgb", None),
            (picture, picture[..., ::-1], "bgr", None),
            (picture[..., :1].repeat(3, 2), picture[..., 0], "grey", None),
            (shown, luma, "nv12", with_gaps(chroma)),
        ]
        for meant, pixels, kind, second in frames:
            found = next(iter(library.model.frame(with_gaps(pixels), kind, chroma=second).outputs().values()))
            expected = next(iter(library.python.run({spec.name: prepare(meant, spec, preprocess)[0]}).values()))
            steps = np.rint(np.abs(found - expected) / step)
            is_unscaled = size == (37, 22) and preprocess.fit != "crop" and kind != "nv12"
            assert steps.max() <= (0 if is_unscaled else 2), (size, kind)
            assert steps.mean() < 0.4, (size, kind)
