"""The pieces that several targets' pass lists share."""

from graphfix import passes
from graphfix.config.modes import ON_THE_NPU
from graphfix.config.options import ResolvedOptions
from graphfix.passes.base import Pass

ETHOS_N_OPTIONS = (
    *("driver", "tops", "ple_ratio", "sram", "gates", "resize", "tvmc", "sdk", "toolchain"),
    *("clock", "runner", "camera", "colours"),
)
ETHOS_U_OPTIONS = ("macs", "system_config", "memory_mode")
_THRIFT_FOR_FEW_CLASSES = 0.5
"""Fewer pixels are near a detection, so the same error has a smaller effect."""
_BITS_WITH_NO_SLACK = 6


def to_plain_float() -> list[Pass]:
    return [passes.QLinearToQdq(), passes.UndoDynamicQuantization(), passes.FoldQdq(), passes.DropNoOps()]


def to_feature_maps() -> list[Pass]:
    return [passes.DenseToConv(), passes.SinkLayout()]


def for_an_npu(options: ResolvedOptions) -> list[Pass]:
    """All that must come before the CPU head is found."""
    norms = [passes.StaticNorms()] if options.norms == "static" else []
    return [*to_plain_float(), *norms, *to_feature_maps(), passes.LiftToImages(), passes.UnrollBatch()]


def attention(options: ResolvedOptions) -> list[Pass]:
    sites = options.choices.attention
    # A budget or a search gives a plan, whose cycles must be the same with a recovery and without.
    with_mean = options.recover is not None and options.plan is None
    mode = options.attention
    is_replaced = mode in ON_THE_NPU
    steps: list[Pass] = [passes.AttentionToConv(mode if is_replaced else "cpu", sites, with_mean)]
    pooling = [passes.PoolAttention(mode, sites)] if "pooled" in (mode, *sites.values()) else []
    return steps * (is_replaced or bool(sites)) + pooling


def compression(options: ResolvedOptions, multiple: int) -> list[Pass]:
    """`multiple` is how many channels the chip works on at once."""
    steps: list[Pass] = [passes.FoldAffine()] if options.changes_layers else []
    if options.separable:
        steps.append(passes.MakeSeparable(options.pointwise_groups))
    if options.prune or options.choices.prune:
        how = options.prune or 0.0, options.align or multiple, options.prune_by, options.prune_for
        steps.append(passes.PruneChannels(*how, refit=options.recover is not None, layers=options.choices.prune))
    return steps


def activations(options: ResolvedOptions, lanes: int, *, keep_supported: bool = True) -> Pass:
    is_compressed = options.changes_layers or options.is_low_bit
    return passes.SiluToLeakyRelu(
        options.silu,
        options.choices.activations,
        widens=not is_compressed,
        keep_supported=keep_supported,
        thrift=_THRIFT_FOR_FEW_CLASSES if options.classes else 1.0,
        lanes=lanes,
    )


def equalization(options: ResolvedOptions, *, fills_gates: bool = False) -> Pass:
    return passes.EqualizeChannels(fills_gates, slack=max(2.0 ** (_BITS_WITH_NO_SLACK - options.weight_bits), 1.0))
