"""Gathers the facts of a build, and draws the conclusions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Literal

from graphfix.backends.base import Compilation
from graphfix.config.options import Options
from graphfix.data.samples import Calibration
from graphfix.evaluate.agreement import COLLAPSED, DEGRADED
from graphfix.ir.nodes import element_count, kind, macs
from graphfix.partition.placement import Reason
from graphfix.partition.stages import Stage
from graphfix.report.model import (
    Accuracy,
    CalibrationReport,
    LayerError,
    NodeReport,
    PassReport,
    Report,
    Search,
    Size,
    StageReport,
)
from graphfix.report.profile import Profile, value_bytes
from graphfix.targets.base import Target
from graphfix.train.record import Recovery

_FEW_SAMPLES = 64
_NOTICEABLE_LOSS = 0.03


def report(
    source: str,
    target: Target,
    options: Options,
    data: Calibration,
    *,
    stages: Sequence[Stage],
    reasons: Mapping[str, Reason],
    passes: list[PassReport],
    agreement: dict[str, float],
    compiles: list[Compilation],
    warnings: Sequence[str],
    recovery: Recovery | None,
    accuracy: Accuracy | None,
    layers: Sequence[LayerError],
    profile: Profile,
    size: Size,
    search: Search | None,
) -> Report:
    calibration, nodes = describe_calibration(data, options), describe_nodes(stages, reasons)
    sizes = [describe_stage(stage, target) for stage in stages]
    by_vendor = [step.estimates["cycles"] for step in compiles if "cycles" in step.estimates]
    return Report(
        source=source,
        target=target.description,
        status=status_of(agreement),
        agreement=agreement,
        npu_mac_share=npu_mac_share(sizes),
        calibration=calibration,
        passes=passes,
        stages=sizes,
        compiles=compiles,
        warnings=[*data.warnings, *warnings, *dict.fromkeys(text for step in compiles for text in step.warnings)],
        suggestions=suggest(options, calibration, passes, nodes, agreement),
        nodes=nodes,
        recovery=recovery,
        accuracy=accuracy,
        layers=list(layers),
        accelerator=target.accelerator,
        estimated_cycles=sum(by_vendor) if by_vendor else profile.estimated_cycles,
        profile=profile,
        size=size,
        search=search,
    )


def describe_nodes(stages: Sequence[Stage], reasons: Mapping[str, Reason]) -> list[NodeReport]:
    reports = []
    for stage in stages:
        for node in stage.network.nodes:
            reason = reasons.get(node.name)
            reports.append(
                NodeReport(
                    name=node.name,
                    source=stage.network.provenance.origin(node),
                    op=kind(node),
                    stage=stage.name,
                    macs=macs(node),
                    reason=reason.text if reason else None,
                    rule=reason.code if reason else None,
                    outputs=[tensor.name for tensor in node.outputs],
                )
            )
    return reports


def describe_stage(stage: Stage, target: Target) -> StageReport:
    network, width = stage.network, value_bytes(target) if stage.device == "npu" else 4
    inputs, outputs = (width * sum(map(element_count, side)) for side in (network.inputs, network.outputs))
    return StageReport(stage.name, stage.device, len(network.nodes), sum(map(macs, network.nodes)), inputs, outputs)


def describe_calibration(calibration: Calibration, options: Options) -> CalibrationReport:
    preprocessing = None if calibration.origin == "arrays" else options.preprocess.describe()
    return CalibrationReport(calibration.origin, len(calibration.fit), len(calibration.check), preprocessing)


def npu_mac_share(stages: Sequence[StageReport]) -> float:
    total = sum(stage.macs for stage in stages)
    on_npu = [stage.macs for stage in stages if stage.device == "npu"]
    return sum(on_npu) / total if total else float(bool(on_npu))


def status_of(agreement: Mapping[str, float]) -> Literal["ok", "degraded", "collapsed", "unmeasured"]:
    if not agreement:
        return "unmeasured"
    worst = min(agreement.values())
    return "collapsed" if worst < COLLAPSED else "degraded" if worst < DEGRADED else "ok"


def suggest(
    options: Options,
    calibration: CalibrationReport,
    passes: Sequence[PassReport],
    nodes: Sequence[NodeReport],
    agreement: Mapping[str, float],
) -> list[str]:
    """What to try next, from where the agreement was lost."""
    remedies = {
        "attention-to-conv": "--attention cpu keeps attention exact, at the cost of a second NPU stage",
        "static-gates": "--gates cpu keeps the gates exact, at the cost of more stages",
    }
    if options.silu in ("clip", "plain"):
        remedies["silu-to-leaky-relu"] = f"--silu fit is far closer than --silu {options.silu}, unless you retrain"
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
