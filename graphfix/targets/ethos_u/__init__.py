"""Arm's Ethos-U microNPUs, reached through Vela."""

from graphfix import passes
from graphfix.backends.vela import VelaBackend
from graphfix.config.options import ResolvedOptions
from graphfix.errors import GraphfixError
from graphfix.passes.base import Pass
from graphfix.targets import common
from graphfix.targets.base import Target
from graphfix.targets.ethos_u.rules import rules

MACS = {"ethos-u55": (32, 64, 128, 256), "ethos-u65": (256, 512), "ethos-u85": (128, 256, 512, 1024, 2048)}
_USUAL_MACS = 256
_CHANNEL_MULTIPLE = 8


def ethos_u(name: str, options: ResolvedOptions) -> Target:
    macs = _USUAL_MACS if options.macs is None else options.macs
    if macs not in MACS[name]:
        raise GraphfixError(f"no {name} has --macs {macs}; choose from {', '.join(map(str, MACS[name]))}")
    return Target(
        name=name,
        description=f"Arm {name.title()}, {macs} MACs a cycle",
        rules=rules(is_u85=name == "ethos-u85"),
        prepare=common.for_an_npu(options),
        passes=_passes(options),
        backend=VelaBackend.for_part(name, macs, options.system_config, options.memory_mode, options.sram),
        ignored_options=tuple(name for name in common.ETHOS_N_OPTIONS if name != "sram"),
    )


def _passes(options: ResolvedOptions) -> list[Pass]:
    return [
        *common.attention(options),
        passes.ScatterToConcat(),
        passes.LowerConstants(),
        passes.LowerLinear(),
        passes.UnalignCorners(),
        passes.TraceMovement(),
        passes.LowerMovement(),
        passes.FoldPad(),
        *common.compression(options, _CHANNEL_MULTIPLE),
        # These two first, since they mend most spellings of hard-swish exactly.
        passes.LowerPiecewiseLinear(),
        passes.FoldAffine(),
        common.activations(options, _CHANNEL_MULTIPLE),
        passes.LowerAveragePool(keep_supported=True),
        passes.FoldGather(),
        common.equalization(options),
        passes.LowerResize(),
        passes.ResizeToDeconv("keep", keep_supported=True),
        passes.LowerLinear(leftovers=True),
        passes.UnpadMaxPool(),
        passes.UnpadDeconv(),
        passes.LowerGroups(),
        passes.LowerConv(),
        *([passes.AlignChannels(options.align)] if options.align else []),
        passes.FoldAffine(),
        passes.CentreInputs(),
    ]
