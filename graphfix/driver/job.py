"""What one call of `compile` was given, checked before any long work."""

import os
from dataclasses import replace
from pathlib import Path

from graphfix.artifact.sample import read_input
from graphfix.artifact.staging import check_destination
from graphfix.backends.base import Toolchain
from graphfix.config.board_times import BoardTimes
from graphfix.config.options import BUDGET_FLAGS, Options
from graphfix.driver.accuracy import AccuracyCheck
from graphfix.driver.deployable import refuse_unfixed_settings, what_deploy_would_refuse
from graphfix.driver.draft import WARNING, Progress, Recipe
from graphfix.driver.phases import scheme_of, sketched
from graphfix.driver.record import as_asked
from graphfix.driver.source import Source
from graphfix.errors import GraphfixError
from graphfix.evaluate.options import EvalOptions
from graphfix.ir.files import ModelSource
from graphfix.targets import get_target, resolve
from graphfix.train import require_torch

PathLike = str | os.PathLike[str]


class Job:
    """`paths` are `calib`, `data`, `labels` and `sample`."""

    def __init__(
        self,
        model: ModelSource,
        output: Path,
        asked: Options,
        scoring: EvalOptions,
        progress: Progress,
        **paths: PathLike | None,
    ) -> None:
        self.output, self.progress, self.asked = output, progress, as_asked(asked, scoring, **paths)
        self.options = options = resolve(asked)
        sdk = os.fspath(options.sdk or "") or None
        self.tools = Toolchain(options.tvmc, options.tvmc_timeout, options.host, options.driver, sdk)
        given = {name: Path(path) for name, path in paths.items() if path is not None}
        self.inputs = [*([Path(model)] if isinstance(model, str | os.PathLike) else []), *given.values()]
        """The files that must not be overwritten."""
        self._check(given)

        progress("reading the model", 0.0)
        self.source = source = Source(model, options, given.get("calib"), scoring)
        refuse_unfixed_settings(source)
        self.warnings = [*(each.text for each in source.problems), *what_deploy_would_refuse(source, Recipe(options))]
        for warning in self.warnings:
            progress(f"{WARNING}{warning}", 0.05)
        self.sample = read_input(given["sample"], source.inputs, source.preprocess) if "sample" in given else None
        """The one that the user named for the build to ship."""
        self.task, self.named = source.task, source.named
        self.accuracy, self.labelled = AccuracyCheck(source, given.get("data"), options.max_drop), None
        if "labels" in given:
            from graphfix.driver.training_labels import read_labels  # Slow to import.

            self.labelled = read_labels(given["labels"], given.get("data"), source)
        if options.camera != "none":
            sketched(source, Recipe(options))  # Any refusal comes before the long work.
        if options.is_searched and isinstance(times := options.board_times, BoardTimes) and not times.estimated_cycles:
            # They do not say which build they are of, so they are taken for those of the build with no search.
            recipe = Recipe(options)
            cycles = sum(map(recipe.target.cost, sketched(source, recipe).npu_stages.values()))
            self.options = replace(options, board_times=replace(times, estimated_cycles=cycles))

    def _check(self, given: dict[str, Path]) -> None:
        options, target = self.options, get_target(self.options, for_a_build=True)
        if (options.optimize == "speed" or options.has_budget) and target.cost_model is None:
            needs = f"{BUDGET_FLAGS} need" if options.has_budget else "--optimize speed needs"
            raise GraphfixError(f"{needs} a cost model, and the target {target} has none")
        if options.recover is not None:
            require_torch("--recover")
        elif "labels" in given:
            raise GraphfixError(
                "--labels are for training, so they need --recover; to score a build on labels, give --data"
            )
        target.backend.check(scheme_of(options), self.tools)
        check_destination(self.output, self.inputs)
        for name, path in given.items():
            if name != "calib" and not path.exists():  # Before any calibration data is read.
                raise GraphfixError(f"There is no file or folder {path}.")
