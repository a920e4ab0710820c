"""Compares the C library's results with Python's."""

import importlib.util
from dataclasses import astuple

import numpy as np
import pytest
from PIL import Image

from graphfix.data.images import prepare
from graphfix.evaluate.decoders.tables import Selection
from graphfix.evaluate.predictions import ClassMap, DepthMap, Objects, Picture, TextLine, in_picture


def assert_same_results(library, predictor, picture, region=None):
    """On the library's own outputs, since the two resample a frame with other rounding."""
    library.frame(picture, region=region)
    predictor.selection, size = Selection(0.005), picture.shape[1::-1]
    placement = prepare(picture, predictor.input, predictor.preprocess)[1]
    if region is not None:
        sides = np.subtract(region[2:], region[:2])
        scale = (predictor.input.size / sides).min()
        offset = (predictor.input.size - np.add(region[2:], region[:2]) * scale) / 2
        placement = type(placement)((scale, scale), tuple(offset))
    if predictor.kind in ("detection", "instances", "oriented"):  # Before the head has run.
        found = library.objects(0.005, library_iou(predictor))
        masks = [library.mask(at) for at in range(len(found.scores))] if predictor.kind == "instances" else []
    outputs = [each.astype(np.float32) for each in library.outputs().values()]
    match expected := in_picture(predictor.decode(outputs), placement, size, predictor.input.size):
        case Objects():
            assert len(found.scores) == len(expected.scores) > 0
            # Rounding may swap two that score alike.
            order = [
                np.abs(np.c_[found.boxes, 99 * found.classes] - [*box, 99 * kind]).sum(1).argmin()
                for box, kind in zip(expected.boxes, expected.classes, strict=True)
            ]
            for name in ("boxes", "scores", "keypoints", "angles"):
                if (values := getattr(expected, name)) is not None:
                    np.testing.assert_allclose(getattr(found, name)[order], values, 1e-4, 2e-3, err_msg=name)
            differing = sum(
                (masks[own].whole(size) != expected.mask(at).whole(size)).sum()
                for at, own in enumerate(order if masks else [])
            )
            assert differing <= 1e-4 * sum(each.area for each in masks)
        case ClassMap(classes):
            assert np.mean(library.map()[..., 0] != classes) < 1e-4
        case DepthMap(values):
            np.testing.assert_allclose(library.map()[..., 0], values, 1e-4, 1e-5)
        case Picture(pixels):
            np.testing.assert_allclose(library.map(), np.nan_to_num(pixels).clip(0, 255).transpose(1, 2, 0), atol=0.51)
        case TextLine(classes, score):
            assert library.line() == ("".join(str(each - 1) for each in classes), list(classes), pytest.approx(score))
    return expected


def python_module(path):
    spec = importlib.util.spec_from_file_location(path.stem, path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def assert_python_gives_the_same(project, library, picture):
    """The project's Python module, over the shared library that `library` has open."""
    (file,) = project.glob("*.gfm")
    module = python_module(project / "python" / f"gf_{file.stem}.py")
    with module.Model(file, library=project / "library.so") as model:
        found = model(picture, confidence=0.005, iou=0.5)
    library.frame(picture)
    match found:
        case module.Objects():
            expected = library.objects(0.005, 0.5)
            assert len(found.scores) and (found.masks is None) == (library.text("task") != "instances")
            for name in ("boxes", "scores", "classes", "keypoints", "angles"):
                np.testing.assert_array_equal(getattr(found, name), getattr(expected, name), name)
            for at, mask in enumerate(found.masks or ()):
                np.testing.assert_equal(tuple(mask), astuple(library.mask(at)))
        case module.Text():
            assert (found.text, found.classes.tolist(), found.score) == library.line()
        case module.Classes():
            assert dict(zip(found.classes, found.scores, strict=True)) == library.ranking(5)
        case _:
            np.testing.assert_array_equal(found, library.map().squeeze(), strict=True)


def library_iou(predictor):
    return {"scrfd": 0.4, "yunet": 0.3}.get(predictor.decoder.name, 0.7)


def resized(path, width, height):
    return np.asarray(Image.open(path).convert("RGB").resize((width, height), Image.Resampling.BILINEAR))
