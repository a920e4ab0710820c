"""The Arm Ethos-N78, reached through TVM 0.18 or through Arm's Support Library."""

from functools import partial

from graphfix import passes
from graphfix.backends.ethos_n import SdkBackend, TvmcBackend
from graphfix.backends.ethos_n.variant import Variant
from graphfix.config.options import USUAL_CLOCK, ResolvedOptions
from graphfix.config.toolchain import DECONV_BY_CHANNEL, PRODUCT, SILU
from graphfix.passes.base import Pass
from graphfix.targets import common
from graphfix.targets.base import Target
from graphfix.targets.ethos_n import driver_rules as limits
from graphfix.targets.ethos_n.compiler_rules import compiler_rules
from graphfix.targets.ethos_n.cost import estimate
from graphfix.targets.ethos_n.driver_rules import driver_rules, operator_rule
from graphfix.targets.ethos_n.route_rules import every_route_rule, route_rules
from graphfix.targets.export_rules import CONSTANT_PARAMETERS, EXPORT_RULES, FEATURE_MAPS
from graphfix.targets.host import RUNNERS


def ethos_n78(options: ResolvedOptions) -> Target:
    variant, profile = Variant.of(options.driver, options.tops, options.ple_ratio, options.sram), options.profile
    backend = SdkBackend if profile.route == "sdk" else TvmcBackend
    return Target(
        name="ethos-n78",
        description=(
            f"Arm Ethos-N78, {variant.tops} TOPS, PLE ratio {variant.ple_ratio}, "
            f"{variant.sram_bytes // 1024} KiB SRAM, driver {variant.driver}"
        ),
        rules=[
            operator_rule(variant, profile.forms),
            FEATURE_MAPS,
            CONSTANT_PARAMETERS,
            *driver_rules(variant, spreads_gates=options.gates == "npu"),
            *compiler_rules(variant),
            *route_rules(profile),
            *EXPORT_RULES,
        ],
        prepare=[*common.for_an_npu(options), passes.TwoClassDifference()],
        passes=_passes(options, variant),
        backend=backend.for_part(options.tops, options.ple_ratio, options.sram, profile.forms),
        speedups=[passes.FoldStem(limits.CHANNEL_MULTIPLE), passes.MixBeforeUpsampling()],
        cost_model=partial(estimate, variant),
        clock=float(options.clock or USUAL_CLOCK),
        hand_over=RUNNERS[options.runner],
        ignored_options=common.ETHOS_U_OPTIONS,
        sibling_rules=every_route_rule(),
    )


def _passes(options: ResolvedOptions, variant: Variant) -> list[Pass]:
    forms = options.profile.forms
    steps: list[Pass | None] = [
        *common.attention(options),
        passes.StaticGates() if options.gates == "static" else None,
        passes.ScatterToConcat(),
        passes.LowerConstants(),
        passes.LowerLinear(),
        passes.LowerBroadcast(),
        passes.UnalignCorners(),
        passes.TraceMovement(),
        passes.LowerMovement(),
        passes.FoldPad(),
        passes.FoldResidual(),
        *common.compression(options, limits.CHANNEL_MULTIPLE),
        # Fitted once the approximations above are in place, so that it makes up for them too.
        common.activations(options, limits.CHANNEL_MULTIPLE, keep_supported=SILU not in forms and PRODUCT not in forms),
        passes.RespellGated() if PRODUCT in forms else None,
        passes.LowerPiecewiseLinear(),
        passes.LowerAveragePool(limits.KERNEL_SIZES),
        passes.FoldAffine(),
        passes.FoldGather(),
        common.equalization(options, fills_gates=options.gates == "npu"),
        passes.LowerResize(),
        passes.ResizeToDeconv(options.resize, options.choices.resizes),
        passes.LowerLinear(leftovers=True),
        passes.LowerMaxPool(limits.WIDEST_3X3_POOL_INPUT),
        passes.LowerDeconv(by_channel=DECONV_BY_CHANNEL in forms),
        passes.LowerGroups(),
        passes.LowerConv(limits.KERNEL_SIZES, limits.WIDEST_STRIDED_KERNEL),
        passes.AlignChannels(options.align) if options.align else None,
        passes.PadConcatChannels(limits.CHANNEL_MULTIPLE, only_where_refused=variant.is_cascading),
        # Again, since the lowerings above made convolutions that can take in what was left.
        passes.FoldAffine(),
        passes.CentreInputs(),
        # Last, so that no pass moves a gate's arithmetic to where it is large.
        passes.SpreadGates() if options.gates == "npu" else None,
    ]
    return [step for step in steps if step is not None]
