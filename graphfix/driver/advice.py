"""What to try next, from where a build lost its accuracy and how far it is from the board."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from graphfix.backends.base import Backend, Compilation
from graphfix.backends.board import BoardBackend
from graphfix.backends.child_process import command_line
from graphfix.config.options import ResolvedOptions
from graphfix.config.toolchain import PRODUCT
from graphfix.driver.simulation import Simulation
from graphfix.driver.verdict import KEEPS_ENOUGH, Judgement
from graphfix.ir.fragility import fragile_nodes
from graphfix.passes import CentreInputs
from graphfix.report.model import Report

BOARD_STEP = "towards the board: "
_FEW_SAMPLES = 64
_NOTICEABLE_LOSS = 0.03
_NEARLY_ALL = 0.95


def suggest(
    options: ResolvedOptions, report: Report, judgement: Judgement, remedies: Sequence[str], *, is_data_unfit: bool
) -> list[str]:
    """Nothing else is worth trying until the data is right. `remedies` are for what training cannot mend."""
    if report.calibration.origin == "generated":
        return ["--calib FOLDER with real images, before you rely on this build", *_for_fewer_stages(options, report)]
    if is_data_unfit:
        return ["mend the calibration data or its preprocessing, as the warnings say, and build again"]
    if judgement.comparison and judgement.comparison.is_silent:
        return [
            "--calib with pictures of what the model is trained to find, cut as it gets them, or check the image flags"
        ]
    return [*(remedies or _for_accuracy(options, report, judgement)), *_for_fewer_stages(options, report)]


def for_rounding(files: Simulation, report: Report) -> Iterator[str]:
    """Where the loss has a cause that graphfix could not remove."""
    for name in files.source.unvaried:
        yield f"samples in which {name!r} varies as it will on the board, or --input-value if it never does"
    worst = min(report.agreement.values(), default=1)
    over_time = report.verdict.agreement_over_time if report.verdict else None
    if over_time is not None and worst - over_time > _NOTICEABLE_LOSS:
        yield "the state's rounding adds up over the frames: a --cut before its update keeps that in float"
    for name in (name for step in report.passes if step.name == CentreInputs.name for name in step.declined):
        yield f"subtract the input's mean before {name!r}, and train so: its offset takes most of int8's steps"
    if worst >= _NEARLY_ALL:
        return
    if report.number_format != "int8" or report.verdict is None or report.verdict.kept is not None:
        return
    staged, earlier = (
        files.draft.staged,
        min((s.agreement for s in report.passes if s.agreement is not None), default=1),
    )
    if earlier >= _NEARLY_ALL and (node := next(fragile_nodes(staged.network), None)):
        name = staged.network.provenance.origin(node)
        yield f"the {node.op} {name!r} magnifies int8's rounding: an earlier --cut keeps more layers in float"


def board_step(steps: Sequence[Compilation], folder: Path, backend: Backend) -> str:
    flags = backend.flags if isinstance(backend, BoardBackend) else ""
    if all(step.status == "compiled" for step in steps):
        if flags:
            board, deploy = (command_line(["graphfix", word, str(folder)]) for word in ("board", "deploy"))
            return f"{BOARD_STEP}{board} USER@HOST checks and times it there, and {deploy} writes a C library"
        return f"{BOARD_STEP}load {steps[0].file} there, and run the stages as manifest.json lists them"
    if not any(step.command or step.status == "failed" for step in steps):
        return f"{BOARD_STEP}compile the stages that manifest.json lists with the vendor's tools"
    command = command_line(["graphfix", "compile", str(folder)])
    return f"{BOARD_STEP}where the vendor's compiler is installed, run {command} {flags}".rstrip()


def _for_accuracy(options: ResolvedOptions, report: Report, judgement: Judgement) -> Iterator[str]:
    verdict, channel, worst = judgement.verdict, judgement.lost_channel, min(report.agreement.values(), default=1.0)
    if channel is not None and channel.is_dwarfed and report.number_format == "int8":
        cut = ", or build with --cut neck, which runs the last convolution on the CPU" if options.cut == "late" else ""
        yield (
            f"channel {channel.index} of {channel.output!r} varies by {channel.deviation:.2g}, and shares an int8 "
            f"scale with values up to {channel.largest:.3g}: give it a convolution and an output of its own{cut}"
        )
        return
    if judgement.status == "unmeasured" and report.calibration.held_back < 2:
        yield "more calibration samples, so that several can be held back to judge the build by"
        return
    is_unsure = verdict.kept is not None and abs(verdict.kept - KEEPS_ENOUGH) < (verdict.margin or 0)
    if is_unsure and verdict.images < _FEW_SAMPLES // 2 and report.accuracy is None:
        yield "--data with labelled images, or more images than --calib-count: the estimate is too rough to go by"
    if judgement.status == "ok" and (verdict.kept or worst) >= _NEARLY_ALL:
        return
    if judgement.status != "ok" and report.calibration.samples < _FEW_SAMPLES:
        yield f"more calibration data: {report.calibration.samples} samples show too little of what may come"
    remedies = {
        "attention-to-conv": "--attention cpu keeps attention exact, at the cost of a second NPU stage",
        "static-gates": "--gates npu keeps the gates exact"
        if PRODUCT in options.profile.forms
        else "--gates cpu keeps the gates exact, at the cost of more stages",
        "static-norms": "--norms cpu keeps normalization exact, at the cost of more stages",
        "silu-to-leaky-relu": options.silu in ("clip", "plain")
        and f"--silu fit is far closer than --silu {options.silu}, unless you retrain",
    }
    level, least = 1.0, max(_NOTICEABLE_LOSS, (1 - worst) / 5)
    for step in report.passes:
        if step.agreement is not None:
            if level - step.agreement > least and (remedy := remedies.get(step.name)):
                yield remedy
            level = step.agreement
    if level - worst > max(least, (1 - worst) / 2) and report.layers_at_fault and not options.is_low_bit:
        layer = max(report.layers_at_fault, key=lambda layer: layer.effect)
        yield f"int8 costs the most here, above all at {layer.source}; the report lists the layers at fault"
    if options.recover is None:
        yield "--recover 30m trains on the calibration data, with no labels, to win some accuracy back"


def _for_fewer_stages(options: ResolvedOptions, report: Report) -> Iterator[str]:
    if options.norms == "cpu" and any(node.op.endswith("Normalization") and node.rule for node in report.nodes):
        yield "--norms static replaces each normalization's variance by a constant, for fewer stages"
    has_gates = options.silu != "keep" and any(node.op == "Mul" and node.rule for node in report.nodes)
    if options.gates != "cpu" or not has_gates or len(report.stages) <= 4:
        return
    if PRODUCT in options.profile.forms:
        yield "--gates npu multiplies tensors on the NPU, for fewer stages"
    else:
        yield "--gates static replaces tensor products by constants, for fewer stages"
        yield "with driver stack 25.03, --sdk keeps the true gates on the NPU"
