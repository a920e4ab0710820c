"""Decides whether a finished build works, in its task's own terms where that is known."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from graphfix.artifact import Build
from graphfix.config.messages import counted
from graphfix.data.quality import Problem
from graphfix.data.samples import unseen
from graphfix.driver.accuracy import WITHOUT_LABELS
from graphfix.driver.draft import Draft
from graphfix.driver.verification import comparable_outputs
from graphfix.errors import GraphfixError
from graphfix.evaluate.agreement import COLLAPSED, DEGRADED
from graphfix.evaluate.channels import Channel, needs_more, worst_channel
from graphfix.evaluate.options import EvalOptions
from graphfix.evaluate.predictions import NoTaskMetric
from graphfix.evaluate.predictor import Predictor
from graphfix.evaluate.retention import Retention, retention
from graphfix.ir.nodes import is_custom, macs
from graphfix.ir.runtime import Session
from graphfix.report.model import Accuracy, Status, Verdict

KEEPS_ENOUGH = 0.85
_RUNS, _MACS = (64, 256), 2e11
"""The build is run as often as these MACs allow, within that range."""
_MORE_SAMPLES = 16


@dataclass(frozen=True)
class Judgement:
    status: Status
    verdict: Verdict
    lost_channel: Channel | None
    warnings: list[str]


def judge(
    draft: Draft,
    build: Build,
    agreement: dict[str, float],
    accuracy: Accuracy | None,
    problems: Sequence[Problem],
    scoring: EvalOptions,
) -> Judgement:
    """The worst of what each measure says."""
    if not agreement:
        return Judgement("unmeasured", Verdict("no output could be compared with the source's"), None, [])
    kept, channel, warnings = None, None, []
    if draft.source.samples.origin != "generated":  # Those hold nothing to find.
        try:
            kept = _retention(draft, build, scoring)
        except NoTaskMetric:
            pass
        except GraphfixError as error:
            warnings.append(f"the share that is kept could not be estimated. {error}")
        if kept is None or not kept.metric.endswith("AP"):
            channel = _worst_channel(draft, build)

    worst, findings, statuses = min(agreement.values()), [], set[Status]()
    is_labelled = accuracy is not None and accuracy.source > 0 and accuracy.against not in WITHOUT_LABELS
    if kept is not None:
        findings.append(_describe(kept))
        statuses.add(_status(kept.share, KEEPS_ENOUGH))
    if accuracy is not None and is_labelled:
        findings.append(
            f"on the labels it keeps {accuracy.build / accuracy.source:.0%} of the source's {accuracy.metric}"
        )
        statuses.add(_status(accuracy.build / accuracy.source, KEEPS_ENOUGH))
    if worst < DEGRADED or not findings:
        findings.append(f"its outputs have an agreement of {worst:.3f} with the source's")
        statuses.add(_status(worst, DEGRADED))
    if channel is not None and channel.is_lost:
        findings.append(
            f"channel {channel.index} of {channel.output!r} has an agreement of only {channel.agreement:.2f}"
        )
        statuses.add("degraded")
    elif channel is not None and kept is None:
        findings.append(f"the worst channel has {channel.agreement:.3f}")
    if any(problem.voids_check for problem in problems):
        findings.append("but the calibration data or its preprocessing is unfit to judge by; see the warnings")
        statuses.add("unmeasured")

    order: tuple[Status, ...] = ("collapsed", "degraded", "unmeasured")
    text, channel_agreement = "; ".join(findings), channel.agreement if channel else None
    if kept is None:
        verdict = Verdict(text, images=len(draft.verifier.samples), channel_agreement=channel_agreement)
    else:
        verdict = Verdict(text, kept.metric, kept.share, kept.margin, kept.images, channel_agreement)
    lost = channel if channel and channel.is_lost else None
    return Judgement(next((each for each in order if each in statuses), "ok"), verdict, lost, warnings)


def _status(share: float, enough: float) -> Status:
    return "collapsed" if share < COLLAPSED else "degraded" if share < enough else "ok"


def _describe(kept: Retention) -> str:
    margin = "" if kept.margin is None else f"give or take {counted(max(round(100 * kept.margin), 1), 'point')}, "
    return (
        f"keeps about {kept.share:.0%} of the source's {kept.metric} "
        f"({margin}estimated on {counted(kept.images, 'held-back sample')})"
    )


def _retention(draft: Draft, build: Build, scoring: EvalOptions) -> Retention | None:
    nodes, preprocess = draft.source.network().nodes, draft.options.preprocess
    if any(map(is_custom, nodes)):
        return None
    source = Predictor(Session(draft.source.runnable()), preprocess, scoring)
    runs = min(max(round(_MACS / max(sum(map(macs, nodes)), 1)), _RUNS[0]), _RUNS[1])
    return retention(source, Predictor(build, preprocess, scoring, source), unseen(draft.source.samples), runs)


def _worst_channel(draft: Draft, build: Build) -> Channel | None:
    verifier, size = draft.verifier, next((spec.size for spec in build.inputs if spec.layout), (1, 1))
    more = []
    if not verifier.is_partial and needs_more(verifier.expected, size):
        more = comparable_outputs(draft.source.network(), draft.source.samples.fit[:_MORE_SAMPLES])
    return worst_channel(verifier.expected, verifier.results, more, size)
