"""Graph rewrites, one a file. Each is a frozen dataclass whose fields are its options."""

from graphfix.passes.attention_to_conv import AttentionToConv
from graphfix.passes.dense_to_conv import DenseToConv
from graphfix.passes.drop_no_ops import DropNoOps
from graphfix.passes.equalize_channels import EqualizeChannels
from graphfix.passes.expand_activations import ExpandActivations
from graphfix.passes.fold_affine import FoldAffine
from graphfix.passes.fold_gather import FoldGather
from graphfix.passes.fold_pad import FoldPad
from graphfix.passes.fold_qdq import FoldQdq
from graphfix.passes.fold_stem import FoldStem
from graphfix.passes.integer_ops import QLinearToQdq, UndoDynamicQuantization
from graphfix.passes.lower_average_pool import LowerAveragePool
from graphfix.passes.lower_broadcast import LowerBroadcast
from graphfix.passes.lower_conv import LowerConv
from graphfix.passes.lower_deconv import LowerDeconv
from graphfix.passes.lower_groups import LowerGroups
from graphfix.passes.lower_max_pool import LowerMaxPool
from graphfix.passes.lower_resize import LowerResize, UnalignCorners
from graphfix.passes.mix_before_upsampling import MixBeforeUpsampling
from graphfix.passes.pad_channels import AlignChannels, PadConcatChannels
from graphfix.passes.piecewise_linear import LowerPiecewiseLinear
from graphfix.passes.plain_windows import UnpadDeconv, UnpadMaxPool
from graphfix.passes.prune import PruneChannels
from graphfix.passes.resize_to_deconv import ResizeToDeconv
from graphfix.passes.separable import MakeSeparable
from graphfix.passes.silu_to_leaky_relu import SiluToLeakyRelu
from graphfix.passes.sink_layout import SinkLayout
from graphfix.passes.static_gates import StaticGates
from graphfix.passes.trace_movement import TraceMovement

__all__ = [
    "AlignChannels",
    "AttentionToConv",
    "DenseToConv",
    "DropNoOps",
    "EqualizeChannels",
    "ExpandActivations",
    "FoldAffine",
    "FoldGather",
    "FoldPad",
    "FoldQdq",
    "FoldStem",
    "LowerAveragePool",
    "LowerBroadcast",
    "LowerConv",
    "LowerDeconv",
    "LowerGroups",
    "LowerMaxPool",
    "LowerPiecewiseLinear",
    "LowerResize",
    "MakeSeparable",
    "MixBeforeUpsampling",
    "PadConcatChannels",
    "PruneChannels",
    "QLinearToQdq",
    "ResizeToDeconv",
    "SiluToLeakyRelu",
    "SinkLayout",
    "StaticGates",
    "TraceMovement",
    "UnalignCorners",
    "UndoDynamicQuantization",
    "UnpadDeconv",
    "UnpadMaxPool",
]
