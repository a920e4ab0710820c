"""Rewrites float models: with a list of passes, or with all that a target has."""

import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx

from graphfix.config.options import DEFAULT_PASSES, Options
from graphfix.data.inputs import Feeds
from graphfix.data.lazy_feeds import LazyFeeds
from graphfix.data.samples import GENERATED_COUNT
from graphfix.driver.dumps import dumping
from graphfix.driver.source import Source
from graphfix.driver.verification import Verifier
from graphfix.errors import GraphfixError
from graphfix.ir.convert import to_onnx
from graphfix.ir.cores import using_jobs
from graphfix.ir.files import ModelSource, refuse_overwriting, save
from graphfix.ir.network import Network
from graphfix.ir.runtime import checked_feeds
from graphfix.passes.base import Fidelity, Pass
from graphfix.passes.runner import Outcome, run_passes
from graphfix.report.model import PassReport
from graphfix.targets import get_target
from graphfix.targets.pass_list import make_pass

Passes = str | Pass | Iterable[str | Pass]
Samples = str | os.PathLike[str] | Iterable[Mapping[str, np.ndarray]]

_NO_DATA = "a pass was fitted on generated images, so accuracy will suffer; give real ones as {}"


def run(
    source: ModelSource, passes: Passes, *, calib: Samples | None = None, options: Options | None = None
) -> onnx.ModelProto:
    """A new model: the whole of `source` after these passes, each an instance or a name as `--passes` takes it.

    With "default" among them, the target's own run too, and all leave the CPU head alone, as in a build.
    `calib` is a path as `--calib` takes it, or samples by input name. `options` give input shapes,
    preprocessing, and the target whose limits the passes work towards.
    """
    return run_with_outcomes(source, passes, calib, options)[0]


def run_with_outcomes(
    source: ModelSource, passes: Passes, calib: Samples | None, options: Options | None
) -> tuple[onnx.ModelProto, list[Outcome]]:
    options = options or Options()
    wanted = [passes] if isinstance(passes, str | Pass | type) else list(passes)
    is_whole_flow = DEFAULT_PASSES in wanted
    target = get_target(replace(options, passes=wanted) if is_whole_flow else options)
    steps = [] if is_whole_flow else [make_pass(each, target) for each in wanted]
    samples: Sequence[Feeds]
    if calib is None or isinstance(calib, str | os.PathLike):
        stand_ins = _StandIns(model := Source(source, options, calib), options.calib_count)
        samples = stand_ins.samples if calib is None else model.samples.fit
    else:
        stand_ins = _StandIns(model := Source(source, options), options.calib_count)
        samples = _given_samples(model, calib)
    with using_jobs(options.jobs):
        if is_whole_flow:
            rewritten = model.rewrite(target, options.cut, samples=samples)
            network, outcomes = rewritten.network, rewritten.outcomes
        else:
            network, outcomes = model.network(), []
        for outcome in run_passes(network, steps, target, samples):
            outcomes.append(outcome)
            if len(outcomes) < len(steps) and outcome.rewritten:
                _valid_model(network, outcome.name)
    if stand_ins.were_read:
        warnings.warn(_NO_DATA.format("calib"), stacklevel=3)
    return _valid_model(network, steps[-1].name if steps else None), outcomes


def _given_samples(source: Source, calib: Iterable[Mapping[str, np.ndarray]]) -> list[Feeds]:
    if isinstance(calib, Mapping | np.ndarray) or not (given := list(calib)):
        raise GraphfixError("calib takes a path, or a list of samples that are each a dict from input name to array")
    return [checked_feeds(source.inputs, feeds) for feeds in given]


class _StandIns:
    """Generated samples that note their use, so that only a pass that really needed data draws a warning."""

    def __init__(self, source: Source, count: int) -> None:
        self.samples = LazyFeeds(self._read, range(min(count, GENERATED_COUNT)), are_generated=True)
        self._source, self.were_read = source, False

    def _read(self, index: int) -> Feeds:
        self.were_read = True
        return self._source.samples.fit[index]


@dataclass(frozen=True)
class Rewriting:
    passes: list[PassReport]
    warnings: list[str]


def rewrite_file(
    source: Path, output: Path, options: Options, calib: Path | None = None, *, only_exact: bool = False
) -> Rewriting:
    """Write the float model that a build would quantize. Each pass is checked as in a build."""
    inputs = [source, *([calib] if calib else [])]
    refuse_overwriting(output, *inputs)
    if not output.parent.is_dir() or output.is_dir():
        raise GraphfixError(f"cannot write {output}: it must be a file in a folder that exists")
    target = get_target(options)
    if only_exact:
        target = replace(target, prepare=_exact(target.prepare), passes=_exact(target.passes))
    model = Source(source, options, calib)
    refuse_overwriting(output, *_weight_files(source))
    stand_ins = _StandIns(model, options.calib_count)
    with using_jobs(options.jobs):
        verifier = Verifier(model, model.samples.check[:1] if only_exact else model.samples.check)
        stem = output.with_name(f"{output.stem}_after")
        after_pass = dumping(options.dump_after, stem, verifier.after_pass, inputs)
        rewritten = model.rewrite(target, options.cut, after_pass, None if calib else stand_ins.samples)
        checks = verifier.checks
    save(_valid_model(rewritten.network), output)
    notes = list(model.samples.warnings) if calib else []
    if stand_ins.were_read:
        notes.append(_NO_DATA.format("--calib"))
    return Rewriting(checks.passes, [*notes, *checks.warnings])


def _exact(steps: Sequence[Pass]) -> list[Pass]:
    return [step for step in steps if step.fidelity is Fidelity.EXACT]


def _weight_files(source: Path) -> list[Path]:
    weights = onnx.load_model_from_string(source.read_bytes()).graph.initializer
    return [source.parent / entry.value for w in weights for entry in w.external_data if entry.key == "location"]


def _valid_model(network: Network, after: str | None = None) -> onnx.ModelProto:
    try:
        model = to_onnx(network, annotate=True)
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, TypeError, ValueError) as error:
        when = f"after pass {after}" if after else "after the passes"
        raise GraphfixError(f"the model is not valid ONNX {when}: {str(error).strip().splitlines()[0]}") from error
    return model
