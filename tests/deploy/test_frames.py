"""Frames become the input that graphfix makes of the same picture. A network that copies its input shows it."""

from itertools import product

import numpy as np
import onnx
import pytest
from support.c_library import MATRICES, RANGES
from support.frames import IMAGENET, as_yuv, smooth_picture, with_gaps, yuv_frame
from support.graphs import Net

from graphfix import Preprocess
from graphfix.data.images import prepare, warp
from graphfix.data.inputs import image_tensor
from graphfix.data.preprocess import ImageTransform
from graphfix.ir.runtime import input_specs

SIZES = [(37, 22), (1, 1), (2, 301), (301, 2), (74, 44), (160, 90), (33, 47), (11, 7), (111, 66), (701, 99)]
REGIONS = [(11.5, 3.25, 40, 30), (-20, -9, 31, 21), (50, 20, 99, 70), (-50, -50, -9, -9)]
YUV = list(product(("nv12", "nv21", "yuyv", "uyvy"), product(MATRICES, RANGES)))


def every_frame(picture):
    yield picture, {"kind": "rgb", "pixels": with_gaps(picture)}
    yield picture, {"kind": "bgr", "pixels": with_gaps(picture[..., ::-1])}
    yield picture[..., :1].repeat(3, 2), {"kind": "grey", "pixels": with_gaps(picture[..., 0])}
    for kind, colours in YUV:
        yield yuv_frame(as_yuv(picture, colours), kind, colours)


def copying_net(channels, form):
    net = Net()
    shape = (1, 22, 37, channels) if "nhwc" in form else (1, channels, 22, 37)
    x = net.input(*shape, dtype=onnx.TensorProto.UINT8 if "uint8" in form else onnx.TensorProto.FLOAT)
    moved = net.Transpose(x, perm=[0, 3, 1, 2]) if "nhwc" in form else x
    moved = net.Cast(moved, to=onnx.TensorProto.FLOAT) if "uint8" in form else moved
    copy = net.Conv(moved, np.ones((channels, 1, 1, 1)), group=channels)
    return net.model(copy, *([net.Sin(x)] if "shared" in form else []))


class Copier:
    def __init__(self, deployed, channels, form, preprocess):
        model = copying_net(channels, form)
        extremes = np.random.default_rng(0).choice(np.uint8([0, 255]), (12, 22, 37, 1)).repeat(3, 3)
        self.spec, self.preprocess = input_specs(model)[0], preprocess
        samples = [{self.spec.name: image_tensor(each, self.spec, preprocess)} for each in extremes]
        self.library = deployed(model, samples=samples, preprocess=preprocess)

    def steps(self, meant, frame, region=None):
        """How far the library's input is from Python's."""
        if region is None:
            tensor = prepare(meant, self.spec, self.preprocess)[0]
        else:
            scale = (self.spec.size / np.subtract(region[2:], region[:2])).min()
            offset = (self.spec.size - np.add(region[2:], region[:2]) * scale) / 2
            pixels = warp(meant, ImageTransform((scale, scale), tuple(offset)), self.spec.size)
            tensor = image_tensor(pixels, self.spec, self.preprocess)
        found = next(iter(self.library.model.frame(**frame, region=region).outputs().values()))
        expected = next(iter(self.library.python.run({self.spec.name: tensor}).values()))
        return np.rint(np.abs(found - expected) / self.library.built.manifest["stages"][0]["outputs"][0]["scale"])

    def assert_close(self, picture, region=None):
        for meant, frame in every_frame(picture):
            steps, case = self.steps(meant, frame, region), (picture.shape, region, frame["kind"], frame.get("colours"))
            is_unscaled = picture.shape[:2] == (22, 37) and self.preprocess.fit != "crop" and region is None
            assert steps.max() <= (0 if is_unscaled and "colours" not in frame else 2), case
            assert steps.mean() < 0.4, case


@pytest.mark.parametrize(
    ("channels", "form", "preprocess"),
    [
        (3, "float", Preprocess()),
        (3, "uint8 nhwc", Preprocess("stretch", bgr=True)),
        (3, "float shared", Preprocess("crop", **IMAGENET)),
        (3, "float nhwc", Preprocess("letterbox", bgr=True, **IMAGENET)),
        (1, "float", Preprocess("crop")),
        (1, "float shared", Preprocess("letterbox", bgr=True)),
    ],
)
def test_every_format_and_size(channels, form, preprocess, deployed):
    copier = Copier(deployed, channels, form, preprocess)
    assert copier.library.notes["Input"].endswith("by way of a CPU stage" if "shared" in form else "the NPU's buffer")
    for seed, size in enumerate(SIZES):
        copier.assert_close(smooth_picture(*size, seed))
    for region in REGIONS:
        copier.assert_close(smooth_picture(75, 45, 0), region)


def test_saturated_colours(deployed):
    copier, rng = Copier(deployed, 3, "float", Preprocess()), np.random.default_rng(0)
    corners = rng.choice(np.uint8([0, 255]), (50, 80, 3)).repeat(2, 0).repeat(2, 1)  # Chroma holds blocks of 2x2.
    for width, height in SIZES[:1] + SIZES[4:]:
        copier.assert_close(corners[:height, :width])
    for kind, colours in YUV:  # Most of these are outside RGB, and some are as far outside as can be.
        yuv = rng.integers(-64, 320, (22, 37, 3)).clip(0, 255).astype(np.uint8)
        steps = copier.steps(*yuv_frame(yuv, kind, colours))
        assert steps.max() <= 1 and steps.mean() < 0.02, (kind, colours)
