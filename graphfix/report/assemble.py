"""Describes a build's nodes and stages for its report."""

from collections.abc import Mapping, Sequence

from graphfix.ir.nodes import element_count, kind, macs
from graphfix.ir.stage import Stage
from graphfix.partition.placement import Reason
from graphfix.report.model import NodeReport, StageReport
from graphfix.targets.base import Target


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
    network, width = stage.network, target.backend.traits.value_bytes if stage.device == "npu" else 4
    inputs, outputs = (width * sum(map(element_count, side)) for side in (network.inputs, network.outputs))
    return StageReport(stage.name, stage.device, len(network.nodes), sum(map(macs, network.nodes)), inputs, outputs)


def npu_mac_share(stages: Sequence[StageReport]) -> float:
    total = sum(stage.macs for stage in stages)
    on_npu = [stage.macs for stage in stages if stage.device == "npu"]
    return sum(on_npu) / total if total else float(bool(on_npu))
