"""Takes a build to a board: the self-check, and then the times and the scores, or else the self-test."""

import hashlib
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from graphfix.artifact.image_flags import preprocess_for
from graphfix.artifact.manifest import Manifest, checksum
from graphfix.artifact.reader import Stages, input_specs_of, opened, stage_path
from graphfix.artifact.sample import sample_to_ship, stored_sample
from graphfix.artifact.selftest.write import KitOptions
from graphfix.artifact.swap import swap
from graphfix.backends.board import BoardBackend
from graphfix.backends.cpu.hosts import machine_of
from graphfix.board import inputs
from graphfix.board.bundle import Bundle, FolderLink, new_bundle
from graphfix.board.measuring import CHECK, DESCRIBE, Timing
from graphfix.board.program import ProgramOptions, check_tools, make_program
from graphfix.board.protocol import Link
from graphfix.board.scoring import Scoring
from graphfix.board.self_test import find_fault
from graphfix.board.ssh import SshLink
from graphfix.config.board_times import System, profile_text
from graphfix.config.json_file import restored
from graphfix.config.messages import counted
from graphfix.config.options import Options
from graphfix.data import opencv_resize
from graphfix.data.colours import Colours
from graphfix.data.images import read_image
from graphfix.data.inputs import Feeds
from graphfix.data.samples import holds_arrays
from graphfix.data.scratch import scratch_folder
from graphfix.deploy.image import takes_frames
from graphfix.driver.draft import Progress
from graphfix.driver.opening import open_any, predictors_of, with_the_builds_classes
from graphfix.errors import GraphfixError, attempt_to
from graphfix.evaluate.scoring import Score, check_data, some_samples
from graphfix.partition.frame_time import FrameTime
from graphfix.report.amend import add_board
from graphfix.report.board import BoardReport, BoardScores
from graphfix.report.model import JSON_NAME, PAGE_NAME
from graphfix.report.page.pictures import rgb_input

USUAL_FRAME = 1280, 720
_TIMED_IMAGES, _PREFIXES, _MOST_FRAMES, _MOST_SIDE = 16, 12, 100_000, 8192


@dataclass(frozen=True)
class BoardOptions:
    """Each is the `graphfix board` flag of the same name."""

    program: ProgramOptions = field(default_factory=ProgramOptions)
    data: Path | None = None
    source: Path | None = None
    frames: int = 200
    frame_size: tuple[int, int] | None = None
    sdk: str | None = None
    tvmc: str | None = None
    tvmc_timeout: float = Options.tvmc_timeout

    def __post_init__(self) -> None:
        if not 1 <= self.frames <= _MOST_FRAMES:
            raise GraphfixError(f"--frames must be from 1 to {_MOST_FRAMES:,}, not {self.frames}")
        if any(side % 2 or not 2 <= side <= _MOST_SIDE for side in self.frame_size or ()):
            raise GraphfixError(f"--frame-size takes even sides from 2 to {_MOST_SIDE}")


class BoardDay:
    """Whatever can be refused without the board is refused as this is made."""

    def __init__(self, build: Path, options: BoardOptions) -> None:
        self._build, self._options, self.warnings, self._notes = build, options, list[str](), list[str]()
        self.scores: list[Score] = []
        self.unfinished: GraphfixError | None = None
        """What stopped the scoring."""
        with opened(build) as self._manifest:
            self._identity = _identity(build, self._manifest)
            self._preprocess = preprocess_for(build, self._manifest, options.program.deploying.preprocess)
        self._scoring = self._scoring_of(options.data) if options.data else None

    def check_program(self) -> None:
        manifest, program = self._manifest, self._options.program
        if program.runner != "desktop":
            if not isinstance(manifest.find_backend(), BoardBackend):
                raise GraphfixError(f"{self._build} is built for {manifest.target}; a board's runners are for Ethos-N")
            archives = [Path(stage.file).with_suffix(".tar") for stage in manifest.stages if stage.has_ports]
            if missing := [name for name in archives if not (self._build / name).is_file()]:
                raise GraphfixError(f"{self._build} has no {missing[0]}; run `graphfix compile` with --sdk or --tvmc")
        check_tools(program)

    def over_ssh(self, link: SshLink, progress: Progress) -> BoardReport:
        files = self._program(progress)
        progress("copying it to the board", 0.15)
        link.start(files)
        return self._report(link, *self._timing(), progress)

    def write_bundle(self, folder: Path, progress: Progress) -> None:
        (timing, timed_on), program = self._timing(), self._options.program
        bundle = Bundle(self._identity, machine_of(program.host), timed_on, self._scoring is not None)
        with new_bundle(folder, bundle, partial(self._program, progress), program) as add:
            for request in (DESCRIBE, CHECK, *timing.requests):
                add(request)
            if self._scoring:
                self._scoring.write_requests(add, _counting("writing the images", progress))

    def from_bundle(self, folder: Path, progress: Progress) -> BoardReport:
        link = FolderLink(folder)
        if link.bundle.build != self._identity:
            raise GraphfixError(f"{folder} was written for another build than the one that {self._build} now holds")
        if link.bundle.has_data and not self._scoring:
            self._notes.append("scoring: the board ran images too; give the --data that --bundle had")
        return self._report(link, Timing(), link.bundle.timed_on, progress)

    def profile(self, report: BoardReport) -> str:
        """It names no host, no path and no model, so that it can be shared."""
        assert report.measured
        manifest, steps = self._manifest, {}
        with suppress(OSError, KeyError, TypeError, ValueError):  # An earlier build's report has no frame.
            frame = restored(FrameTime, json.loads((self._build / JSON_NAME).read_bytes())["frame"])
            steps = {step.name: step.milliseconds for step in frame.unmeasured_steps() or ()}
        about = {
            "graphfix_version": manifest.graphfix_version,
            "driver": (manifest.compiled_by or {}).get("driver"),
            "variant": {key: manifest.options.get(key) for key in ("tops", "ple_ratio", "sram")},
            "estimated_cycles": manifest.estimated_cycles,
            "estimated_ms": steps,
        }
        return profile_text(report.system, report.measured, about)

    def add_to_report(self, report: BoardReport) -> None:
        """The reports and their checksums change together."""
        with opened(self._build) as manifest, attempt_to(f"add the results to the report in {self._build}"):
            if _identity(self._build, manifest) != self._identity:
                raise GraphfixError(f"another run has replaced the build in {self._build} meanwhile")
            with scratch_folder(self._build) as staging:
                (new := staging / "files").mkdir()
                for name in (name for name in (JSON_NAME, PAGE_NAME) if (self._build / name).exists()):
                    (new / name).write_bytes((self._build / name).read_bytes())
                add_board(new, report)
                sums = {path.name: checksum(path) for path in new.iterdir() if path.name in manifest.sha256}
                replace(manifest, sha256=manifest.sha256 | sums).write(new)
                swap(self._build, new, [], {})

    def _program(self, progress: Progress) -> dict[str, bytes]:
        progress("compiling the board's program", 0.02)
        files, warnings = make_program(self._build, self._options.program)
        self.warnings += warnings
        return files

    def _report(self, link: Link, timing: Timing, timed_on: str, progress: Progress) -> BoardReport:
        with _unless_damaged():
            system = restored(System, link.ask(DESCRIBE).fields)
            progress("running the self-check", 0.2)
            if problem := link.ask(CHECK).fields["problem"]:
                return self._with_self_test(BoardReport(system, problem), link, progress)
            progress("timing", 0.25)
            measured = timing.measured(link, system.runner, timed_on)
        try:
            scores = self._scored(self._scoring, link, progress) if self._scoring else None
        except GraphfixError as error:  # The times are good all the same.
            self.unfinished, scores = error, None
            self._notes.append("scoring, which did not finish")
        return BoardReport(system, None, None, measured, self._manifest.estimated_cycles, scores, self._notes)

    def _scored(self, scoring: Scoring, link: Link, progress: Progress) -> BoardScores:
        self.scores = scoring.scores(link, _counting("scoring", progress))
        titles, first = ("source", "simulation", "board")[-len(self.scores) :], self.scores[0]
        against = f"the {first.labels}" if first.labels else f"the {titles[0]}'s predictions"
        metrics = {title: score.metrics for title, score in zip(titles, self.scores, strict=True)}
        return BoardScores(first.images, against, metrics)

    def _with_self_test(self, report: BoardReport, link: Link, progress: Progress) -> BoardReport:
        options, backend = self._options, self._manifest.find_backend()
        notes = ["timing and scoring, since the self-check failed"]
        if report.system.runner == "desktop" or "skipped the NPU" in str(report.self_check):
            return replace(report, notes=notes)
        assert isinstance(backend, BoardBackend)
        # Only the compiled networks go to the board, and not the files for a CPU that hold them.
        kit = KitOptions(_PREFIXES, None, options.tvmc, options.tvmc_timeout, "native", options.sdk, must_compile=True)
        try:
            return replace(report, self_test=find_fault(self._build, backend, link, kit, progress), notes=notes)
        except GraphfixError as error:  # The self-check's verdict stands all the same.
            return replace(report, notes=[*notes, f"the self-test, which finds the layer: {error}"])

    def _scoring_of(self, data: Path) -> Scoring:
        models = [open_any(self._build)]
        if source := self._source():
            models.insert(0, open_any(source, {}, {spec.name: spec.shape for spec in models[0].runner.inputs}))
        else:
            self._notes.append(f"scoring the source: give --source, with {self._manifest.source.get('name')}")
        options = with_the_builds_classes(self._options.program.deploying.decoding, models)
        settings = [None if holds_arrays(data) else self._preprocess] * len(models)
        check_data(data, settings)
        if not (holds_arrays(data) or takes_frames(input_specs_of(self._manifest))):
            raise GraphfixError("the library takes no frames for this model, so --data must be an .npz file of inputs")
        return Scoring(predictors_of(models, settings, options, partial(some_samples, data)), data, options)

    def _source(self) -> Path | None:
        """Unless it is named, it is looked for in the current folder and beside the build."""
        name, wanted = (self._manifest.source.get(key, "") for key in ("name", "sha256"))
        if given := self._options.source:
            if given.is_file() and given.name == name and checksum(given) != wanted:
                self.warnings.append(f"{given} has changed since this build was made from it")
            return given
        places = (folder / Path(name).name for folder in (Path(), self._build.resolve().parent))
        return next((path for path in places if path.is_file() and checksum(path) == wanted), None)

    def _timing(self) -> tuple[Timing, str]:
        """With what it runs on, in words. A camera's frames if the model takes them."""
        manifest, specs, frames = self._manifest, input_specs_of(self._manifest), self._options.frames
        if not (takes_frames(specs) and self._preprocess):
            sample = self._sample()
            return Timing([inputs.tensors(sample[spec.name] for spec in specs)], frames), "the build's sample"
        pictures = list(islice(_readable(self._scoring.images if self._scoring else []), _TIMED_IMAGES))
        origin = counted(len(pictures), "image") if pictures else "the build's sample"
        pictures = pictures or [rgb_input(self._sample()[specs[0].name], specs[0], self._preprocess)]
        size = self._options.frame_size or (specs[0].size if manifest.camera else USUAL_FRAME)
        made = [inputs.nv12_frame(opencv_resize.resized(each, size), manifest.camera or Colours()) for each in pictures]
        return Timing(made, frames), f"{size[0]}x{size[1]} NV12 frames of {origin}"

    def _sample(self) -> Feeds:
        build, manifest = self._build, self._manifest
        with opened(build):
            return sample_to_ship(manifest, Stages.checked(build, manifest), stored_sample(build, manifest))


def usual_runner(build: Path) -> str:
    with opened(build) as manifest:
        return manifest.options.get("runner") or "driver"


def _identity(build: Path, manifest: Manifest) -> str:
    """Of all that decides what the board computes."""
    paths = [stage_path(build, stage) for stage in manifest.stages]
    paths += [archive for path in paths if (archive := path.with_suffix(".tar")).is_file()]
    return hashlib.sha256(" ".join(map(checksum, paths)).encode()).hexdigest()


def _readable(images: list[Path]) -> Iterator[np.ndarray]:
    for path in images:
        with suppress(GraphfixError):  # Scoring reports it.
            yield read_image(path)


def _counting(label: str, progress: Progress) -> Callable[[int, int], None]:
    return lambda done, total: progress(label, 0.3 + 0.7 * done / total)


@contextmanager
def _unless_damaged() -> Iterator[None]:
    try:
        yield
    except (KeyError, TypeError) as error:
        raise GraphfixError(f"an answer of the board is damaged: {error}") from error
