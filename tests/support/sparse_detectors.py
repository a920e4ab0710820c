"""Detectors with random weights that are large enough for score sums to pay, and whose scores are mostly low."""

import numpy as np

from graphfix.evaluate.decoders.anchors import grid
from support.builds import build
from support.graphs import Net
from support.heads import COUNT, FLOAT, top_k_rows

SIDE, CLASSES = 256, 40
CELLS, STRIDES = (each.astype(np.float32) for each in grid(32**2 + 16**2, (SIDE, SIDE)))


def _levels(net):
    x = net.input(1, 3, SIDE, SIDE)
    for _ in range(3):
        x = net.Relu(net.conv(x, 16, 3, 2))
    return x, net.Relu(net.conv(x, 16, 3, 2))


def _logits(net, x, channels, bias):
    weights = net.random(channels, 16, 1, 1, scale=1.7)
    return net.Conv(x, weights - weights.mean(1, keepdims=True), np.full(channels, bias))


def detector(rows):
    """`rows` gets corners [1, anchors, 4] and scores [1, anchors, classes]."""
    levels = _levels(net := Net())

    def table(channels, bias):
        parts = [net.Reshape(_logits(net, x, channels, bias), [1, channels, -1]) for x in levels]
        return net.Transpose(net.Concat(*parts, axis=2), perm=[0, 2, 1])

    boxes = net.Add(table(4, 0.0), np.tile(CELLS * STRIDES, 2) + np.float32([0, 0, 30, 30]))
    return net.model(rows(net, boxes, net.Sigmoid(table(CLASSES, -8.0))))


def _dense(net, corners, scores):
    first, second = net.split(corners, [2, 2], axis=2)
    boxes = net.Concat(net.Div(net.Add(first, second), 2.0), net.Sub(second, first), axis=2)
    return net.Transpose(net.Concat(boxes, scores, axis=2), perm=[0, 2, 1])


def _gathered(net, table, anchors):
    return net.GatherElements(table, net.Expand(net.Unsqueeze(anchors, [2]), [1, COUNT, net.shape(table)[2]]), axis=1)


def _two_top_ks(net, boxes, scores):
    _, anchors = net.TopK(net.ReduceMax(scores, axes=[2], keepdims=0), [COUNT], outputs=2)
    return top_k_rows(net, *(_gathered(net, each, anchors) for each in (boxes, scores)))


def _best_classes(net, boxes, scores):
    best, anchors = net.TopK(net.ReduceMax(scores, axes=[2], keepdims=0), [COUNT], outputs=2)
    classes = _gathered(net, net.ArgMax(scores, axis=2), anchors)
    return net.Concat(_gathered(net, boxes, anchors), net.Unsqueeze(best, [2]), net.Cast(classes, to=FLOAT), axis=2)


def _with_objectness():
    levels = _levels(net := Net())
    return net.model(*(_logits(net, x, 3 * (5 + CLASSES), -2.5) for x in levels))


_LISTED = {"decoder": "end-to-end"}
HEADS = {
    "classes": (lambda: detector(_dense), {"decoder": "yolov8"}),
    "objectness": (_with_objectness, {"anchors": (4, 6, 9, 7, 8, 14, 20, 12, 14, 25, 30, 28)}),
    "top-k": (lambda: detector(top_k_rows), _LISTED),
    "top-k twice": (lambda: detector(_two_top_ks), _LISTED),
    "top-k of the best classes": (lambda: detector(_best_classes), _LISTED),
}


def detector_build(head, folder, **options):
    make, decoding = HEADS[head]
    return build(make(), folder, count=4, scoring=decoding, pictures=False, **options)
