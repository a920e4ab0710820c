"""The library finds the objects that graphfix's own decoders do."""

import numpy as np
import onnx
import pytest
from support.builds import generated_samples, predictor_of
from support.graphs import Net
from support.heads import nms_rows, top_k_rows

from graphfix import Preprocess
from graphfix.evaluate.decoders.anchors import grid

SIZE = (48, 32)
CELLS, STRIDES = (each.astype(np.float32) for each in grid(30, SIZE))
ANCHORS = {"anchors": (4, 6, 9, 7, 8, 14, 20, 12, 14, 25, 30, 28), "xy_scale": (1.1, 1.05)}


def levels(net, channels):
    """At strides 8 and 16."""
    x = net.input(1, 3, *SIZE[::-1])
    for _ in range(3):
        x = net.Relu(net.conv(x, 16, 3, 2))
    return [net.conv(each, channels) for each in (x, net.Relu(net.conv(x, 16, 3, 2)))]


def table(net, channels):
    return net.Concat(*(net.Reshape(each, [1, channels, -1]) for each in levels(net, channels)), axis=2)


def distribution_boxes(net, logits):
    shares = net.Softmax(net.Transpose(net.Reshape(logits, [1, 4, 5, 30]), perm=[0, 2, 1, 3]), axis=1)
    sides = net.Reshape(net.Conv(shares, np.arange(5.0).reshape(1, 5, 1, 1)), [1, 4, 30])
    before, after = net.split(sides, [2, 2])
    centres = net.Add(net.Div(net.Sub(after, before), 2.0), CELLS.T + 0.5)
    return net.Mul(net.Concat(centres, net.Add(before, after), axis=1), STRIDES.T)


def yolov8(net, scoring=Net.node):
    logits, scores = net.split(table(net, 40), [20, 20])
    return [net.Concat(distribution_boxes(net, logits), scoring(net, "Sigmoid", scores), axis=1)]


def softmax_scores(net):
    return yolov8(net, lambda net, _, scores: net.Softmax(scores, axis=1))


def mixed_anchors(net):
    return yolov8(net, lambda net, _, scores: net.Sigmoid(net.Add(scores, net.Slice(scores, [-1], [-99], [2], [-1]))))


def pose(net):
    logits, scores, points = net.split(table(net, 27), [20, 1, 6])
    places = net.Add(net.Mul(points, STRIDES.T), np.tile((CELLS * STRIDES).T, (3, 1)))
    return [net.Concat(distribution_boxes(net, logits), net.Sigmoid(scores), places, axis=1)]


def yolov5(net):
    rows = []
    for level in levels(net, 24):
        values = net.Sigmoid(net.Transpose(net.Reshape(level, [1, 3, 8, -1]), perm=[0, 1, 3, 2]))
        boxes, scores = net.split(values, [4, 4], axis=3)
        boxes = net.Mul(net.Pow(boxes, 2.0), net.rng.uniform(10, 90, net.shape(boxes)))
        rows.append(net.Reshape(net.Concat(boxes, scores, axis=3), [1, -1, 8]))
    return [net.Concat(*rows, axis=1)]


def yolox(net):
    boxes, scores = net.split(table(net, 8), [4, 4])
    return [net.Transpose(net.Concat(boxes, net.Sigmoid(scores), axis=1), perm=[0, 2, 1])]


def distances(net):
    parts = [net.split(level, [3, 32]) for level in levels(net, 35)]
    return [each for scores, sides in parts for each in (sides, net.Sigmoid(scores))]


def listing(rows):
    def head(net):
        boxes, scores = net.split(net.Transpose(table(net, 7), perm=[0, 2, 1]), [4, 3], axis=2)
        return [
            rows(net, net.Add(boxes, np.tile(CELLS * STRIDES, 2) + np.float32([0, 0, 30, 30])), net.Sigmoid(scores))
        ]

    return head


CASES = {
    "yolov8": (yolov8, {"decoder": "yolov8"}, "threshold first"),
    "pose": (pose, {"decoder": "yolo-pose"}, "threshold first"),
    "yolov5": (yolov5, {"decoder": "yolov5"}, "threshold first"),
    "yolox": (yolox, {"decoder": "yolox"}, "threshold first"),
    "yolov3": (lambda net: levels(net, 21), ANCHORS, "threshold first"),
    "yolov5-raw": (lambda net: levels(net, 21), {**ANCHORS, "decoder": "yolov5-raw"}, "threshold first"),
    "distances": (distances, {"decoder": "distances"}, "threshold first"),
    "softmax": (softmax_scores, {"decoder": "yolov8"}, "not a function of one byte, or a product of two such"),
    "mixed": (mixed_anchors, {"decoder": "yolov8"}, "it mixes the values of several anchors"),
    "top-k": (listing(top_k_rows), {"decoder": "end-to-end"}, "threshold first"),
    "nms": (listing(nms_rows), {"decoder": "end-to-end"}, "chooses its objects itself"),
}


def as_rows(objects, confidence=0):
    """Sorted by all their columns, since rounding may swap two that score nearly alike."""
    keypoints = [] if objects.keypoints is None else [objects.keypoints.reshape(len(objects.boxes), -1)]
    rows = np.column_stack([objects.classes, objects.scores, objects.boxes, *keypoints])[objects.scores > confidence]
    return rows[np.argsort(rows @ np.random.default_rng(0).uniform(1, 2, rows.shape[1]))]


@pytest.mark.parametrize("name", CASES)
def test_decoders(name, deployed):
    head, decoding, way = CASES[name]
    model = (net := Net()).model(*head(net))
    onnx.helper.set_model_props(model, {"kpt_shape": "[3, 2]"} if name == "pose" else {})
    library = deployed(model, decoding)
    assert library.notes["Results"].endswith(way)
    predictor = predictor_of(library.python, **decoding)
    for feeds in library.built.samples[:3]:
        expected = predictor.on_feeds(feeds).in_picture(Preprocess().placement(SIZE, SIZE), SIZE)
        library.model.run(feeds)
        for confidence in (0.001, float(np.median(expected.scores)) - 1e-5):
            found = library.model.objects(confidence, 0.45 if name == "yolov3" else 0.7)
            assert len(found.scores) and (np.diff(found.scores) <= 0).all()
            np.testing.assert_allclose(as_rows(found), as_rows(expected, confidence), atol=1e-3)
        assert not len(library.model.objects(1).scores)
    assert (library.model.timings()["head"] == 0) == (way == "threshold first")
    library.assert_same_outputs()


def test_a_pose_network_on_a_crop(deployed):
    net = Net()
    model, flags = net.model(net.conv(net.conv(net.input(1, 3, 32, 24), 16, 3, 2), 17)), Preprocess()
    library = deployed(model, {"decoder": "heatmaps"}, samples=generated_samples(model, flags), preprocess=flags)
    predictor = predictor_of(library.python, decoder="heatmaps")
    picture = np.random.default_rng(0).integers(256, size=(90, 70, 3), dtype=np.uint8)
    # At one pixel a pixel, where both sides resample alike. It hangs over the left edge.
    region = np.array([-4, 30, 20, 62])
    box = region + np.array([2.4, 3.2, -2.4, -3.2])
    found = library.model.frame(picture, region=region).objects(-np.inf)
    expected = predictor.on_person(picture, box)
    np.testing.assert_allclose(found.keypoints, expected.keypoints, atol=1e-3)
    np.testing.assert_allclose(found.scores, expected.scores, atol=1e-5)
    assert found.boxes.tolist() == [[0, 30, 20, 62]]
