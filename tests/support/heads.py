"""The ends of detectors. Each takes boxes [1, anchors, 4] and scores [1, anchors, classes], and lists the objects."""

import numpy as np
import onnx

FLOAT = onnx.TensorProto.FLOAT
COUNT = 20


def top_k_rows(net, boxes, scores):
    classes = net.shape(scores)[2]
    best, flat = net.TopK(net.Flatten(scores), [COUNT], outputs=2)
    anchors = net.Expand(net.Unsqueeze(net.Div(flat, classes), [2]), [1, COUNT, 4])
    columns = [net.Unsqueeze(each, [2]) for each in (best, net.Cast(net.Mod(flat, classes), to=FLOAT))]
    return net.Concat(net.GatherElements(boxes, anchors, axis=1), *columns, axis=2)


def nms_rows(net, boxes, scores):
    """Padded with zeros to a fixed number of rows."""
    by_class = net.Transpose(scores, perm=[0, 2, 1])
    chosen = net.NonMaxSuppression(boxes, by_class, [COUNT // 4], [0.5], [0.3])
    columns = [
        net.GatherND(boxes, net.Gather(chosen, [0, 2], axis=1)),
        net.Unsqueeze(net.GatherND(by_class, chosen), [1]),
        net.Cast(net.Gather(chosen, [1], axis=1), to=FLOAT),
    ]
    rows = net.Concat(*columns, axis=1)
    missing = net.Sub([COUNT], net.Shape(rows, end=1))
    padded = net.Pad(rows, net.Concat(np.zeros(2, np.int64), missing, [0], axis=0))
    return net.Reshape(padded, [1, COUNT, 6])
