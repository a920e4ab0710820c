"""The words that flags and plans take for each kind of site."""

from typing import Literal

ResizeMode = Literal["deconv", "keep"]
AttentionMode = Literal["auto", "conv", "linear-4", "linear-8", "linear-16", "pooled", "cpu"]
GateMode = Literal["cpu", "static", "npu"]

LINEAR_MODES = {f"linear-{features}": features for features in (4, 8, 16)}
"""With the features that each gives a head, on average."""
ON_THE_NPU = ("auto", "conv", *LINEAR_MODES)

SILU_MODES = {
    "auto": "for each layer, the mode that is worth its cycles",
    "fit": "a fitted clip and LeakyReLU",
    "fine": "as fit, with a side branch at every layer",
    "clip": "a fitted clip, which is the fastest",
    "plain": "LeakyReLU(0.1), for a model that you will retrain",
    "keep": "as it is",
    "exact": "SiLU and hard-swish as they are if the NPU can, and otherwise fit",
}
PIECES_MODES = {f"pieces-{times:g}": times for times in (1.25, 1.5, 2, 3, 4, 6)}
"""With the ReLUs that each gives a channel."""
ACTIVATION_MODES = (*SILU_MODES, "loose-clip", "loose-fit", *PIECES_MODES)
"""What a plan may give a single activation."""
