"""Turns the trace of each node into findings."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import onnx

from graphfix.ir.convert import from_onnx
from graphfix.ir.input_values import setting_that_sizes_layers
from graphfix.ir.nodes import kind, macs
from graphfix.ir.training_mode import REMEDY, training_nodes
from graphfix.linting.finding import SEVERITIES, Finding
from graphfix.linting.groups import NodeGroup, find_groups
from graphfix.linting.model_rules import (
    EMPTY_NPU,
    LAYER_IN_HEAD,
    MIXED_RANGES,
    NO_NPU_STAGE,
    NOT_DEPLOYABLE,
    SIZED_BY_AN_INPUT,
    TRAINING_MODE,
)
from graphfix.linting.tracing import NodeTrace, trace_build
from graphfix.passes.base import Fidelity, Pass
from graphfix.targets.base import Rule, Target, Violation


@dataclass(frozen=True)
class Switches:
    """The approximate passes that are off, so that some layers stay exact on the CPU."""

    flags: dict[str, str]
    """What turns each on, by its name."""
    target: Callable[[], Target]
    """With all of them on."""


@dataclass(frozen=True)
class _Source:
    """What a finding tells of a source node, taken before the passes edit it."""

    file: str | None
    name: str
    op: str
    macs: int


def training_findings(model: onnx.ModelProto, file: str | None) -> list[Finding]:
    return [
        _error(_Source(file, name, op, 0), TRAINING_MODE, Violation(f"it {what}", REMEDY))
        for name, op, what in training_nodes(model)
    ]


def diagnose(
    model: onnx.ModelProto, file: str | None, target: Target, cut: str | Sequence[str], switches: Switches
) -> list[Finding]:
    """`model` is normalized."""
    network = from_onnx(model)
    sources = [_Source(file, node.name, kind(node), macs(node)) for node in network.nodes]
    if sized := setting_that_sizes_layers(network):  # Each later node would be found too, to no purpose.
        node, setting = sized
        unfixed = Violation(f"a size that input {setting.name!r} decides", "--input-value to fix that input")
        return [_error(_Source(file, node.name, kind(node), 0), SIZED_BY_AN_INPUT, unfixed)]
    groups = find_groups(network)
    mixed = {node.name: MIXED_RANGES.check(node) for node in network.nodes if kind(node) in MIXED_RANGES.ops}
    built = trace_build(network, target, cut)
    at_best = built.traces
    if switches.flags and any(trace.left and not trace.converts_input for trace in built.traces.values()):
        at_best = trace_build(from_onnx(model), switches.target(), cut).traces
    by_node = {s.name: list(_findings(s, built.traces[s.name], at_best[s.name], switches.flags)) for s in sources}
    for group in groups:
        _merge(by_node, group)
    for source in sources:
        by_node[source.name] += _warnings(source, built.traces[source.name], mixed.get(source.name))
    findings = [finding for source in sources for finding in by_node[source.name]]
    is_refused = all(device == "cpu" for device, _ in built.placement.stages)
    if is_refused and all(finding.severity != "error" for finding in findings):
        whole = replace(sources[0], macs=sum(s.macs for s in sources)) if sources else _Source(file, "", "", 0)
        findings.append(_error(whole, NO_NPU_STAGE, EMPTY_NPU))
    return findings


def _error(source: _Source, rule: Rule, violation: Violation) -> Finding:
    return Finding(
        file=source.file,
        code=rule.code,
        rule=rule.name,
        severity="error",
        origin=rule.origin,
        node=source.name,
        op=source.op,
        message=str(violation),
        seen=violation.seen,
        limit=violation.limit,
        macs=source.macs,
        fix=None,
        placement="cpu",
    )


def _warnings(source: _Source, trace: NodeTrace, mixed: Violation | None) -> Iterator[Finding]:
    """Of the rules about the model, which place no node."""

    def warning(rule: Rule, violation: Violation, *, in_head: bool = trace.in_head) -> Finding:
        finding = _error(source, rule, violation)
        return replace(finding, severity="warning", placement="head" if in_head else "cpu", macs=0)

    if trace.why_in_head and not trace.left:
        in_the_head = Violation(f"it runs in the CPU head ({trace.why_in_head})", "an NPU stage")
        yield warning(LAYER_IN_HEAD, in_the_head, in_head=True)
    if trace.why_not_deployable:
        yield warning(NOT_DEPLOYABLE, Violation(trace.why_not_deployable, "another operator, for `graphfix deploy`"))
    if mixed:
        yield warning(MIXED_RANGES, mixed)


def _findings(source: _Source, trace: NodeTrace, at_best: NodeTrace, switches: dict[str, str]) -> Iterator[Finding]:
    if trace.left:
        yield from _left_on_cpu(source, trace, at_best, switches)
        return
    for index, (rule, violation) in enumerate(trace.refusals):
        note = replace(_error(source, rule, violation), severity="note", macs=0 if index else source.macs)
        if trace.fixes:
            fix = _chief_fix(trace, rule)
            is_exact = fix.fidelity is Fidelity.EXACT
            yield replace(note, severity="note" if is_exact else "warning", fix=fix.name, placement="mended")
        else:
            yield replace(note, placement="head")


def _left_on_cpu(source: _Source, trace: NodeTrace, at_best: NodeTrace, switches: dict[str, str]) -> Iterator[Finding]:
    as_written = {rule.code: violation for rule, violation in trace.refusals}
    for index, (rule, violation) in enumerate(trace.left):
        finding = _error(source, rule, as_written.get(rule.code, violation))
        finding = replace(finding, macs=0 if index else trace.stranded_macs)  # So that the findings' MACs add up.
        if trace.converts_input:
            yield replace(finding, severity="note", placement="input")
        elif at_best.fixes and not at_best.left:
            names = [step.name for step in at_best.fixes]
            name = next((name for name in names if name in switches), names[0])
            message = f"{finding.message}; stays on the CPU without {switches.get(name) or ' '.join(switches.values())}"
            yield replace(finding, severity="warning", fix=name, message=message)
        else:
            yield replace(finding, message=f"{finding.message}; {trace.declined}") if trace.declined else finding


def _chief_fix(trace: NodeTrace, rule: Rule) -> Pass:
    """An approximate pass if one was needed, since that is the price. Otherwise the one made for this rule."""
    return min(trace.fixes, key=lambda step: (step.fidelity is Fidelity.EXACT, step.name != rule.fix))


def _merge(by_node: dict[str, list[Finding]], group: NodeGroup) -> None:
    members = [finding for name in group.nodes for finding in by_node[name]]
    if not members:
        return
    lead = min(members, key=lambda finding: (SEVERITIES.index(finding.severity), finding.placement != "cpu"))
    names = dict.fromkeys(name for finding in members for name in (finding.node, *finding.related))
    by_node.update({name: [] for name in group.nodes})
    by_node[lead.node] = [
        replace(
            lead,
            message=f"{group.title}: {lead.message}",
            macs=sum(finding.macs for finding in members),
            related=tuple(name for name in names if name != lead.node),
        )
    ]
