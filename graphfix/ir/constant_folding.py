"""Folds constant arithmetic with onnxsim."""

from __future__ import annotations

import onnx


def fold_constants(model: onnx.ModelProto) -> onnx.ModelProto:
    import onnxsim  # It is slow to load, and most models need none of it.

    # Its fusions would merge Concats, absorb Pads and hide attention, all of which the passes must see.
    folded, _ = onnxsim.simplify(model, perform_optimization=False)
    return folded
