"""Graph rewrites, one a file. Each is a frozen dataclass whose fields are its options."""

from graphfix.passes.activations.silu_to_leaky_relu import SiluToLeakyRelu
from graphfix.passes.approximate.attention_to_conv import AttentionToConv
from graphfix.passes.approximate.static_gates import StaticGates
from graphfix.passes.approximate.static_norms import StaticNorms
from graphfix.passes.approximate.unalign_corners import UnalignCorners
from graphfix.passes.canonicalize.dense_to_conv import DenseToConv
from graphfix.passes.canonicalize.drop_no_ops import DropNoOps
from graphfix.passes.canonicalize.fold_gather import FoldGather
from graphfix.passes.canonicalize.fold_qdq import FoldQdq
from graphfix.passes.canonicalize.integer_ops import QLinearToQdq, UndoDynamicQuantization
from graphfix.passes.canonicalize.lift import LiftToImages
from graphfix.passes.canonicalize.sink_layout import SinkLayout
from graphfix.passes.canonicalize.trace_movement import TraceMovement
from graphfix.passes.canonicalize.unroll_batch import UnrollBatch
from graphfix.passes.compress.prune import PruneChannels
from graphfix.passes.compress.separable import MakeSeparable
from graphfix.passes.legalize.expand_activations import ExpandActivations
from graphfix.passes.legalize.fold_pad import FoldPad
from graphfix.passes.legalize.linear import LowerLinear
from graphfix.passes.legalize.linear.movement import LowerMovement
from graphfix.passes.legalize.lower_average_pool import LowerAveragePool
from graphfix.passes.legalize.lower_broadcast import LowerBroadcast
from graphfix.passes.legalize.lower_constants import LowerConstants
from graphfix.passes.legalize.lower_conv import LowerConv
from graphfix.passes.legalize.lower_deconv import LowerDeconv
from graphfix.passes.legalize.lower_groups import LowerGroups
from graphfix.passes.legalize.lower_max_pool import LowerMaxPool
from graphfix.passes.legalize.lower_resize import LowerResize
from graphfix.passes.legalize.pad_channels import AlignChannels, PadConcatChannels
from graphfix.passes.legalize.piecewise_linear import LowerPiecewiseLinear
from graphfix.passes.legalize.plain_windows import UnpadDeconv, UnpadMaxPool
from graphfix.passes.legalize.resize_to_deconv import ResizeToDeconv
from graphfix.passes.legalize.respell_gated import RespellGated
from graphfix.passes.legalize.spell_out import SpellOut
from graphfix.passes.legalize.spread_gates import SpreadGates
from graphfix.passes.optimize.equalize_channels import EqualizeChannels
from graphfix.passes.optimize.fold_affine import FoldAffine
from graphfix.passes.optimize.fold_residual import FoldResidual
from graphfix.passes.optimize.fold_stem import FoldStem
from graphfix.passes.optimize.mix_before_upsampling import MixBeforeUpsampling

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
    "FoldResidual",
    "FoldStem",
    "LiftToImages",
    "LowerAveragePool",
    "LowerBroadcast",
    "LowerConstants",
    "LowerConv",
    "LowerDeconv",
    "LowerGroups",
    "LowerLinear",
    "LowerMaxPool",
    "LowerMovement",
    "LowerPiecewiseLinear",
    "LowerResize",
    "MakeSeparable",
    "MixBeforeUpsampling",
    "PadConcatChannels",
    "PruneChannels",
    "QLinearToQdq",
    "ResizeToDeconv",
    "RespellGated",
    "SiluToLeakyRelu",
    "SinkLayout",
    "SpellOut",
    "SpreadGates",
    "StaticGates",
    "StaticNorms",
    "TraceMovement",
    "UnalignCorners",
    "UndoDynamicQuantization",
    "UnpadDeconv",
    "UnpadMaxPool",
    "UnrollBatch",
]
