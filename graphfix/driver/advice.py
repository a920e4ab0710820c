"""What to try next, from where a build lost its accuracy."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from graphfix.config.options import Options
from graphfix.evaluate.agreement import DEGRADED
from graphfix.fitting.activations import ACTIVATION_MODES
from graphfix.report.model import CalibrationReport, NodeReport, PassReport

_FEW_SAMPLES = 64
_NOTICEABLE_LOSS = 0.03


def suggest(
    options: Options,
    calibration: CalibrationReport,
    passes: Sequence[PassReport],
    nodes: Sequence[NodeReport],
    agreement: Mapping[str, float],
) -> list[str]:
    remedies = {
        "attention-to-conv": "--attention cpu keeps attention exact, at the cost of a second NPU stage",
        "static-gates": "--gates cpu keeps the gates exact, at the cost of more stages",
    }
    if advice := ACTIVATION_MODES[options.silu].advice:
        remedies["silu-to-leaky-relu"] = advice
    suggestions, level = [], 1.0
    if calibration.origin == "generated":
        suggestions.append("--calib FOLDER with real images, before you rely on this build")
    elif calibration.samples < _FEW_SAMPLES and min(agreement.values(), default=1) < DEGRADED:
        suggestions.append(f"more calibration data: {calibration.samples} samples show too little of what may come")
    for step in passes:
        if step.agreement is not None:
            if step.name in remedies and level - step.agreement > _NOTICEABLE_LOSS:
                suggestions.append(remedies[step.name])
            level = step.agreement
    if level - min(agreement.values(), default=1.0) > _NOTICEABLE_LOSS and not options.is_low_bit:
        other = "mse" if options.ranges != "mse" else "percentile"
        suggestions.append(f"int8 costs much here: check the preprocessing, then try --ranges {other} or --cut neck")
    if options.recover is None and calibration.origin != "generated" and min(agreement.values(), default=1) < 0.9:
        suggestions.append("--recover 30m trains on the calibration data, with no labels, to win accuracy back")
    has_gates = options.silu != "keep" and any(node.op == "Mul" and node.rule for node in nodes)
    if options.gates == "cpu" and has_gates and len({node.stage for node in nodes}) > 4:
        suggestions.append("--gates static replaces tensor products by constants, for fewer stages")
    return suggestions
