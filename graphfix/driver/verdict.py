"""Decides whether a finished build works, in its task's own terms where that is known."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import cycle, islice
from typing import NamedTuple

import onnx

from graphfix.config.messages import counted
from graphfix.data.quality import Problem
from graphfix.data.samples import Calibration, digest_of, image_files, unseen
from graphfix.driver.accuracy import WITHOUT_LABELS
from graphfix.driver.simulation import Simulation
from graphfix.driver.source import Source
from graphfix.driver.states import fed_back, in_order
from graphfix.errors import GraphfixError
from graphfix.evaluate.agreement import COLLAPSED, DEGRADED, agreement as agreement_of
from graphfix.evaluate.channels import Channel, needs_more, worst_channel
from graphfix.evaluate.predictions import OBJECT_TASKS, NoTaskMetric
from graphfix.evaluate.retention import Comparison, Retention, compare, compare_on_pictures
from graphfix.ir.nodes import macs
from graphfix.ir.runtime import input_specs
from graphfix.report.model import Accuracy, Status, Verdict

KEEPS_ENOUGH = 0.85
_RUNS, _MACS = (64, 256), 2e11
"""The build is run as often as these MACs allow, within that range."""
_MORE_SAMPLES, _FRAMES = 16, 24
_ONLY_NOISE_WHEN_SILENT = ("semantic", "text")
"""Tasks whose outputs say nothing where there is nothing to find, so that they cannot be compared there."""


@dataclass(frozen=True)
class Judgement:
    status: Status
    verdict: Verdict
    lost_channel: Channel | None
    warnings: Sequence[str]
    accuracy: Accuracy | None
    comparison: Comparison | None = None


class Measures(NamedTuple):
    """What is found with no labels."""

    compared: Comparison | None = None
    of_exported: Retention | None = None
    channel: Channel | None = None
    warnings: Sequence[str] = ()
    over_time: float | None = None


def measured(files: Simulation) -> Measures:
    data = files.source.samples
    if not files.agreement or data.origin == "generated":  # Those hold nothing to find.
        return Measures()
    return files.draft.cache.under("measures", digest_of(data.spare)).get(lambda: _measures(files))


def judge(files: Simulation, measures: Measures, accuracy: Accuracy | None) -> Judgement:
    """The worst of what each measure says."""
    source, agreement, problems = files.source, files.agreement, files.source.problems
    if not agreement:
        return Judgement("unmeasured", Verdict("no output could be compared with the source's"), None, [], accuracy)
    data, (compared, of_exported, channel, warnings, over_time) = source.samples, measures
    kept, is_silent = compared.kept if compared else None, bool(compared and compared.is_silent)

    labelled = accuracy if accuracy and accuracy.source > 0 and accuracy.against not in WITHOUT_LABELS else None
    exported = source.before_resizing
    whose = "source's" if exported is None else "resized source's"
    shares = list(_shares(kept, of_exported, labelled, whose, f"source's at {_size(exported)}, as exported"))
    worst, findings = min(agreement.values()), [text for text, _ in shares]
    floor = kept.floor if kept else 0.0
    statuses = {_status(share, KEEPS_ENOUGH, floor + COLLAPSED * (1 - floor)) for _, share in shares}
    # The task's own measure knows better: a detector with no NMS may find the same box at another anchor.
    is_overruled = bool(shares) and not any(problem.voids_check for problem in problems)
    if not findings or (worst < DEGRADED and not (is_overruled and _is_read_whole(source))):
        findings.append(f"its outputs have an agreement of {worst:.3f} with the {whose}")
        if not (is_silent and source.task.kind in _ONLY_NOISE_WHEN_SILENT):
            statuses.add(_status(max(worst, COLLAPSED) if is_overruled else worst, DEGRADED))
    if channel is not None and channel.is_lost:
        findings.append(
            f"channel {channel.index} of {channel.output!r} has an agreement of only {channel.agreement:.2f}"
        )
        statuses.add("degraded")
    elif channel is not None and kept is None:
        findings.append(f"the worst channel has {channel.agreement:.3f}")
    if over_time is not None:
        findings.append(f"{over_time:.3f} over {_FRAMES} frames that each get its own state")
        statuses.add(_status(over_time, DEGRADED))
    if exported is not None and of_exported is None and labelled is None:
        findings.append("what the resizing itself costs was not measured")
    if why := _why_unmeasured(data, labelled, problems, compared):
        findings.append(f"but {why}")
        statuses.add("unmeasured")

    order: tuple[Status, ...] = ("collapsed", "degraded", "unmeasured")
    text, channel_agreement = "; ".join(findings), channel.agreement if channel else None
    if kept is None:
        verdict = Verdict(text, images=len(data.check), channel_agreement=channel_agreement)
    else:
        verdict = Verdict(text, kept.metric, kept.share, kept.margin, kept.images, channel_agreement)
        verdict = replace(verdict, kept_of_exported=of_exported.share if of_exported else None)
    verdict = replace(verdict, agreement_over_time=over_time)
    lost = channel if channel and channel.is_lost else None
    return Judgement(
        next((each for each in order if each in statuses), "ok"), verdict, lost, warnings, accuracy, compared
    )


def _is_read_whole(source: Source) -> bool:
    """Whether the task's metric rests on every output."""
    if source.task.kind not in OBJECT_TASKS:
        return len(source.model.graph.output) <= len(source.task.layouts.get("semantic", {}).get("outputs", [0]))
    return source.task.decoder not in ("scrfd", "yunet")  # Their landmarks are not scored.


def _measures(files: Simulation) -> Measures:
    compared, of_exported, warnings, count = None, None, [], len(unseen(files.source.samples))
    try:
        if count > 1:
            compared, of_exported = _comparisons(files)
    except NoTaskMetric:
        pass
    except GraphfixError as error:
        warnings.append(f"the share that is kept could not be estimated. {error}")
    task = files.source.task
    # In one picture, most of a known task's classes or joints have nothing to show. Nor has a class that is never seen.
    is_told_by_the_task = task.decoder is not None and (
        count < 2
        or task.kind in _ONLY_NOISE_WHEN_SILENT
        or bool(compared and compared.kept and task.kind in OBJECT_TASKS)
    )
    channel = None if is_told_by_the_task else _worst_channel(files)
    return Measures(compared, of_exported, channel, warnings, _agreement_over_time(files))


def _agreement_over_time(files: Simulation) -> float | None:
    """One frame cannot show rounding that adds up in a state."""
    source = files.source
    if not source.states or files.draft.checks.is_partial:
        return None
    order = islice(cycle(in_order([source.samples.check, source.samples.spare])), _FRAMES)
    frames, specs = [part[at] for part, at in order], [spec for spec in source.inputs if spec.name in source.states]
    runs = (fed_back(run, specs, source.states, frames) for run in (source.session.run, files.build.run))
    return min(agreement_of(*([outputs for _, outputs in run][_FRAMES // 2 :] for run in runs)).values(), default=None)


def _shares(
    kept: Retention | None, of_exported: Retention | None, labelled: Accuracy | None, whose: str, exported: str
) -> Iterator[tuple[str, float]]:
    """What is kept, by estimate and on labels: in words, and the lower share where the source was resized."""
    if kept is not None:
        also = "" if of_exported is None else f", and roughly {of_exported.share:.0%} of the {exported}"
        text = f"keeps about {kept.share:.0%} of the {whose} {kept.metric} ({_basis(kept)}){also}"
        # Across sizes the estimate can be far too low, so it collapses no build, and gives way to labels.
        share = min(kept.share, max(of_exported.share, COLLAPSED)) if of_exported and not labelled else kept.share
        # Within its margin, it gives way to labels on as many images.
        yield text, share + (kept.margin if labelled and labelled.images >= kept.images else 0)
    if labelled is not None:
        shares = [labelled.build / points for points in (labelled.source, labelled.exported) if points]
        also = f", and {shares[1]:.0%} of the {exported}" if shares[1:] else ""
        yield f"on the labels it keeps {shares[0]:.0%} of the {whose} {labelled.metric}{also}", min(shares)


def _why_unmeasured(
    data: Calibration, labelled: Accuracy | None, problems: Sequence[Problem], compared: Comparison | None
) -> str | None:
    if any(problem.voids_check for problem in problems):
        return "the calibration data or its preprocessing is unfit to judge by; see the warnings"
    if compared and compared.is_silent:
        found = f"only {count}" if (count := sum(compared.responses)) else "none"
        return (
            f"the calibration data does not make the source respond: it finds something in {found} of the "
            f"{len(compared.responses)} held-back samples, which cannot show what is lost. Its ranges may be wrong too"
        )
    if labelled is not None and labelled.images > 1:
        return None
    if data.origin == "generated":
        return "generated images cannot show what it loses"
    return "one held-back sample cannot show what it loses" if len(unseen(data)) < 2 else None


def _status(share: float, enough: float, collapsed: float = COLLAPSED) -> Status:
    return "collapsed" if share < collapsed else "degraded" if share < enough else "ok"


def _basis(kept: Retention) -> str:
    points = counted(max(round(100 * kept.margin), 1), "point")
    return f"give or take {points}, estimated on {counted(kept.images, 'held-back sample')}"


def _size(model: onnx.ModelProto | None) -> str:
    """Height by width, as in `--input-shape`."""
    return next((f"{s.size[1]}x{s.size[0]}" for s in input_specs(model) if s.layout), "") if model else ""


def _comparisons(files: Simulation) -> tuple[Comparison, Retention | None]:
    """Against the source, and if that was resized, against the model as it was exported."""
    source, data, exact = files.source, files.source.samples, files.source.predictor()
    built = source.predictor(files.build)
    runs = min(max(round(_MACS / max(sum(map(macs, source.network().nodes)), 1)), _RUNS[0]), _RUNS[1])
    compared, paths = compare(exact, built, unseen(data), runs), image_files(data.check) + image_files(data.spare)
    is_comparable = compared.kept and paths and len(source.inputs) == 1 and source.task.kind != "image"
    if not is_comparable or (exported := source.session_before_resizing) is None:
        return compared, None
    return compared, compare_on_pictures(source.predictor(exported), built, paths, runs).kept


def _worst_channel(files: Simulation) -> Channel | None:
    source, size, more = files.source, next((spec.size for spec in files.source.inputs if spec.layout), (1, 1)), []
    if not files.draft.checks.is_partial and needs_more(files.expected, size):
        more = [source.session.run(feeds) for feeds in source.samples.fit[:_MORE_SAMPLES]]
    return worst_channel(files.expected, files.results, more, size)
