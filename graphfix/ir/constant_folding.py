"""Folds constant arithmetic with onnxsim."""

from collections.abc import Sequence

import onnx

_HIDDEN = "graphfix.unfolded"


def fold_constants(model: onnx.ModelProto, leave: Sequence[onnx.NodeProto] = ()) -> onnx.ModelProto:
    """`leave` are nodes of `model` that must not be computed. The model is used up."""
    import onnxsim  # It is slow to load, and most models need none of it.

    for node in leave:  # It has no way to skip a node, but passes over operators that it does not know.
        node.domain = _HIDDEN
    if leave:
        model.opset_import.add(domain=_HIDDEN, version=1)
    # Its fusions would merge Concats, absorb Pads and hide attention, all of which the passes must see.
    folded, _ = onnxsim.simplify(model, perform_optimization=False)
    for node in folded.graph.node:
        if node.domain == _HIDDEN:
            node.domain = ""
    for entry in [entry for entry in folded.opset_import if entry.domain == _HIDDEN]:
        folded.opset_import.remove(entry)
    return folded
