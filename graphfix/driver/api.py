"""Rewrites float models: with a list of passes, or with all that a target has."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
import onnx

from graphfix.config.options import DEFAULT_PASSES, Options
from graphfix.data.inputs import Feeds
from graphfix.data.samples import GENERATED_COUNT, Calibration, LazyFeeds, load_samples
from graphfix.driver.dumps import dumping
from graphfix.driver.verification import Verifier
from graphfix.errors import GraphfixError
from graphfix.ir.convert import from_onnx, to_onnx
from graphfix.ir.files import ModelSource, load, refuse_overwriting, save
from graphfix.ir.network import Network
from graphfix.ir.normalize import normalize
from graphfix.ir.runnable import with_fixed_inputs
from graphfix.ir.runtime import checked_feeds, input_specs
from graphfix.partition import rewriting as planning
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
    model = normalize(load(source), options.input_shapes)
    stand_in = _StandIn(model, options)
    if calib is None:
        samples: Sequence[Feeds] = stand_in.samples
    elif isinstance(calib, str | os.PathLike):
        samples = _calibration(Path(calib), model, options).fit
    elif isinstance(calib, Mapping | np.ndarray) or not (given := list(calib)):
        raise GraphfixError("calib takes a path, or a list of samples that are each a dict from input name to array")
    else:
        samples = [checked_feeds(input_specs(model), feeds) for feeds in given]
    network, outcomes = from_onnx(model), []
    if is_whole_flow:
        rewritten = planning.rewrite(network, target, options.cut, samples)
        network, outcomes = rewritten.network, rewritten.outcomes
    for outcome in run_passes(network, steps, samples, target.supports, target.cost):
        outcomes.append(outcome)
        if len(outcomes) < len(steps) and (outcome.rewritten or outcome.operators):
            _valid_model(network, outcome.name)
    if stand_in.was_read:
        warnings.warn(_NO_DATA.format("calib"), stacklevel=3)
    return _valid_model(network, steps[-1].name if steps else None), outcomes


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
        prepare, body = (
            [s for s in steps if s.fidelity is Fidelity.EXACT] for steps in (target.prepare, target.passes)
        )
        target = replace(target, prepare=prepare, passes=body)
    model = load(source)
    refuse_overwriting(output, *_weight_files(source))
    normalized = normalize(model, options.input_shapes)
    data, stand_in = _calibration(calib, normalized, options), _StandIn(normalized, options)
    network = from_onnx(normalized)
    fixed, checked = with_fixed_inputs(model, options.input_shapes), data.check[: 1 if only_exact else None]
    verifier = Verifier(fixed, network, checked, is_generated=data.origin == "generated")
    after_pass = dumping(options.dump_after, output.with_name(f"{output.stem}_after"), verifier.after_pass, inputs)
    rewritten = planning.rewrite(network, target, options.cut, data.fit if calib else stand_in.samples, after_pass)
    save(_valid_model(rewritten.network), output)
    notes = list(data.warnings) if calib else [_NO_DATA.format("--calib")] * stand_in.was_read
    return Rewriting(verifier.passes, [*notes, *verifier.warnings])


def _weight_files(source: Path) -> list[Path]:
    weights = onnx.load_model_from_string(source.read_bytes()).graph.initializer
    return [source.parent / entry.value for w in weights for entry in w.external_data if entry.key == "location"]


def _calibration(path: Path | None, model: onnx.ModelProto, options: Options) -> Calibration:
    return load_samples(path, input_specs(model), options.preprocess, count=options.calib_count, seed=options.seed)


class _StandIn:
    """Generated samples that note their use, so that only a pass that really needed data draws a warning."""

    def __init__(self, model: onnx.ModelProto, options: Options) -> None:
        self.was_read = False
        self._generated = cache(lambda: _calibration(None, model, options).fit)
        self.samples = LazyFeeds(self._read, range(min(options.calib_count, GENERATED_COUNT)))

    def _read(self, index: int) -> Feeds:
        self.was_read = True
        return self._generated()[index]


def _valid_model(network: Network, after: str | None = None) -> onnx.ModelProto:
    try:
        model = to_onnx(network, annotate=True)
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, TypeError, ValueError) as error:
        when = f"after pass {after}" if after else "after the passes"
        raise GraphfixError(f"the model is not valid ONNX {when}: {str(error).strip().splitlines()[0]}") from error
    return model
