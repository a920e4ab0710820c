from collections import Counter
from pathlib import Path

import onnx

from graphfix.evaluate.scoring import evaluate
from graphfix.ir.runtime import open_model

MODELS = Path(__file__).parents[2] / "models"
DETECTOR = MODELS / "shapes_detector.onnx"


def test_it_detects_shapes():
    (score,) = evaluate([open_model(DETECTOR)], MODELS / "shapes/val")
    assert score.images == 40
    assert score.metrics["box AP"] > 90 and score.metrics["box AP50"] > 98


def test_it_is_small_and_has_what_yolo11_has():
    assert DETECTOR.stat().st_size < 1_000_000
    graph = onnx.shape_inference.infer_shapes(onnx.load(DETECTOR)).graph
    counts = Counter(node.op_type for node in graph.node)
    assert (counts["Softmax"], counts["MaxPool"], counts["Resize"], counts["Sigmoid"]) == (1, 3, 1, 22)
    shapes = {value.name: [d.dim_value for d in value.type.tensor_type.shape.dim] for value in graph.value_info}
    joined = [[shapes.get(name) for name in node.input] for node in graph.node if node.op_type == "Concat"]
    assert [[1, 12, 16, 16]] * 3 in joined


def test_calibration_and_validation_images_are_disjoint():
    calib, val = ({p.read_bytes() for p in (MODELS / "shapes" / name).rglob("*.jpg")} for name in ("calib", "val"))
    assert (len(calib), len(val), len(calib & val)) == (48, 40, 0)
