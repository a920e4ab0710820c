"""Trained detectors with other ends, from the model to C with no flags."""

import numpy as np
import onnx
import pytest
from support.builds import predictor_of
from support.c_results import assert_same_results, resized

import graphfix
from graphfix.data.images import find_files
from graphfix.deploy.project import deploy
from graphfix.evaluate.predictor import Predictor
from graphfix.ir.runtime import open_model

ROWS = """
    rows = Transpose <perm = [0, 2, 1]> (table)
    sizes = Constant <value_ints = {sizes}> ()
    centres, sides, scores{more} = Split <axis = 2> (rows, sizes)
    two = Constant <value_float = 2.0> ()
    half = Div(sides, two)
    low = Sub(centres, half)
    high = Add(centres, half)
    corners = Concat <axis = 2> (low, high)
"""
FRACTIONS = """
    side = Constant <value_float = 128.0> ()
    boxes = Div(corners, side)
"""
NMS = """
    by_class = Transpose <perm = [0, 2, 1]> (scores)
    most = Constant <value_ints = [20]> ()
    least = Constant <value_floats = [0.1]> ()
    overlap = Constant <value_floats = [0.5]> ()
    chosen = NonMaxSuppression(corners, by_class, most, overlap, least)
    one = Constant <value_int = 1> ()
    places = Constant <value_ints = [0, 2]> ()
    anchors = Gather <axis = 1> (chosen, places)
    boxes = GatherND(corners, anchors)
    best = GatherND(by_class, chosen)
    labels = Gather <axis = 1> (chosen, one)
"""
TOP_K = """
    best = ReduceMax <axes = [2]> (scores)
    number = ArgMax <axis = 2> (scores)
    label = Cast <to = 1> (number)
    most = Constant <value_ints = [30]> ()
    top, order = TopK <axis = 1> (best, most)
    all = Concat <axis = 2> ({box}, best, label, more)
    listed = GatherND <batch_dims = 1> (all, order)
"""
CASES = {  # The model, its columns, the new end and its outputs, and what must be found.
    "fractions": ("", [2, 2, 3], FRACTIONS, "float[1, 320, 3] scores, float[1, 320, 4] boxes", "boxes"),
    "nms": ("", [2, 2, 3], NMS, "float[n, 4] boxes, float[n] best, int64[n] labels", "listed"),
    "masks": ("segmenter", [2, 2, 3, 8], TOP_K.format(box="corners"), "float[1, 30, 14] listed", "end-to-end"),
    "angles": ("oriented", [2, 2, 2, 1], TOP_K.format(box="centres, sides"), "float[1, 30, 7] listed", "end-to-end"),
}


def with_end(path, sizes, end, outputs):
    model, rows = onnx.load(path), ROWS.format(sizes=sizes, more=", more" * (len(sizes) > 3))
    added = onnx.parser.parse_graph(f"end (float table) => ({outputs}) {{ {rows} {end} }}")
    added.node[0].input[0] = model.graph.output.pop(0).name
    model.graph.node.extend(added.node)
    model.graph.output.extend(added.output)
    onnx.helper.set_model_props(model, {each.key: each.value for each in model.metadata_props if each.key == "names"})
    return model


@pytest.mark.parametrize("case", CASES)
def test_the_library_agrees(case, models, task_of_its_own, runtime, tmp_path):
    name, sizes, end, outputs, decoder = CASES[case]
    path, calib = models / "shapes_detector.onnx", models / "shapes" / "calib"
    if name:
        path, calib = task_of_its_own(name).path, task_of_its_own(name).calib
    onnx.save(with_end(path, sizes, end, outputs), tmp_path / "model.onnx")
    report = graphfix.compile(tmp_path / "model.onnx", tmp_path / "build", calib=calib)
    predictor = predictor_of(graphfix.open_build(tmp_path / "build"))
    assert (predictor.decoder.name, report.status) == (decoder, "ok")
    assert predictor.kind == {"masks": "instances", "angles": "oriented"}.get(case, "detection")
    deploy(tmp_path / "build", tmp_path / "library")
    library = runtime.open(tmp_path / "library")
    source = Predictor(open_model(tmp_path / "model.onnx"), predictor.preprocess, predictor.task)
    for picture in (resized(image, 200, 170) for image in find_files(calib)[:3]):
        best = np.max(source.on_picture(picture).scores)
        assert best > 0.5
        assert np.max(assert_same_results(library, predictor, picture).scores) == pytest.approx(best, abs=0.1)
