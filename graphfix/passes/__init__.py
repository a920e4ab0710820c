"""Graph rewrites, one a file. Each is a frozen dataclass whose fields are its options."""

from .activations.silu_to_leaky_relu import SiluToLeakyRelu as SiluToLeakyRelu
from .approximate.attention_to_conv import AttentionToConv as AttentionToConv
from .approximate.pool_attention import PoolAttention as PoolAttention
from .approximate.static_gates import StaticGates as StaticGates
from .approximate.static_norms import StaticNorms as StaticNorms
from .approximate.unalign_corners import UnalignCorners as UnalignCorners
from .canonicalize.dense_to_conv import DenseToConv as DenseToConv
from .canonicalize.drop_no_ops import DropNoOps as DropNoOps
from .canonicalize.fold_gather import FoldGather as FoldGather
from .canonicalize.fold_qdq import FoldQdq as FoldQdq
from .canonicalize.integer_ops import QLinearToQdq as QLinearToQdq, UndoDynamicQuantization as UndoDynamicQuantization
from .canonicalize.lift import LiftToImages as LiftToImages
from .canonicalize.scatter_to_concat import ScatterToConcat as ScatterToConcat
from .canonicalize.sink_layout import SinkLayout as SinkLayout
from .canonicalize.trace_movement import TraceMovement as TraceMovement
from .canonicalize.unroll_batch import UnrollBatch as UnrollBatch
from .compress.prune import PruneChannels as PruneChannels
from .compress.separable import MakeSeparable as MakeSeparable
from .legalize.expand_activations import ExpandActivations as ExpandActivations
from .legalize.fold_pad import FoldPad as FoldPad
from .legalize.linear import LowerLinear as LowerLinear
from .legalize.linear.movement import LowerMovement as LowerMovement
from .legalize.lower_average_pool import LowerAveragePool as LowerAveragePool
from .legalize.lower_broadcast import LowerBroadcast as LowerBroadcast
from .legalize.lower_constants import LowerConstants as LowerConstants
from .legalize.lower_conv import LowerConv as LowerConv
from .legalize.lower_deconv import LowerDeconv as LowerDeconv
from .legalize.lower_groups import LowerGroups as LowerGroups
from .legalize.lower_max_pool import LowerMaxPool as LowerMaxPool
from .legalize.lower_resize import LowerResize as LowerResize
from .legalize.pad_channels import AlignChannels as AlignChannels, PadConcatChannels as PadConcatChannels
from .legalize.piecewise_linear import LowerPiecewiseLinear as LowerPiecewiseLinear
from .legalize.plain_windows import UnpadDeconv as UnpadDeconv, UnpadMaxPool as UnpadMaxPool
from .legalize.resize_to_deconv import ResizeToDeconv as ResizeToDeconv
from .legalize.respell_gated import RespellGated as RespellGated
from .legalize.spell_out import SpellOut as SpellOut
from .legalize.spread_gates import SpreadGates as SpreadGates
from .optimize.centre_inputs import CentreInputs as CentreInputs
from .optimize.equalize_channels import EqualizeChannels as EqualizeChannels
from .optimize.fold_affine import FoldAffine as FoldAffine
from .optimize.fold_residual import FoldResidual as FoldResidual
from .optimize.fold_stem import FoldStem as FoldStem
from .optimize.mix_before_upsampling import MixBeforeUpsampling as MixBeforeUpsampling
from .optimize.two_class_difference import TwoClassDifference as TwoClassDifference
