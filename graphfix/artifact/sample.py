"""The one input that a build ships, to check a board with. It is generated, unless the user names one."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from graphfix.artifact.manifest import Manifest
from graphfix.artifact.npz import load_arrays
from graphfix.artifact.reader import Stages, input_specs_of
from graphfix.backends.ports import StageEntry, from_runs
from graphfix.data.images import prepare, read_image
from graphfix.data.inputs import Feeds, InputSpec
from graphfix.data.preprocess import UNKNOWN, Preprocess
from graphfix.data.synthetic import feeds_like
from graphfix.errors import GraphfixError
from graphfix.ir.cores import side_by_side
from graphfix.ir.runtime import checked_feeds

FILE_NAME = "sample_input.npz"
_CANDIDATES = 4


@dataclass(frozen=True)
class Trace:
    """An input on its way through the stages."""

    values: Feeds
    """By ONNX name."""
    ports: dict[str, list[Feeds]]
    """For each run of each NPU stage, its inputs and then its outputs."""


def trace(stages: Stages, entries: Sequence[StageEntry], feeds: Feeds) -> Trace:
    values, ports = dict(feeds), {}
    for stage in entries:
        if stage.has_ports:
            ports[stage.name] = stages.run_ports(stage, values)
            values |= from_runs(stage, ports[stage.name])
        else:
            values |= stages.run(stage, values)
    return Trace(values, ports)


def before_the_head(manifest: Manifest) -> list[StageEntry]:
    """The head may have an operator that cannot run here."""
    return manifest.stages[: -1 if manifest.stages[-1].device == "cpu" else None]


def generated_sample(manifest: Manifest, stages: Stages, like: Sequence[Feeds]) -> Feeds:
    """Of several, the one whose least varied NPU output varies most, since a flat output would hide a fault."""

    def variety(feeds: Feeds) -> list[float]:
        ports = trace(stages, before_the_head(manifest), feeds).ports
        # Sorted, so that the next decides where one is flat for every input.
        return sorted(float(steps.std()) for runs in ports.values() for steps in runs[0].values())

    inputs = input_specs_of(manifest)
    try:
        rngs = map(np.random.default_rng, range(_CANDIDATES))
        return max(side_by_side(partial(feeds_like, like, inputs), rngs), key=variety)
    except GraphfixError as error:
        raise GraphfixError(
            f"on a generated sample, {error}; name an input that may be shipped, with --sample"
        ) from error


def sample_to_ship(manifest: Manifest, stages: Stages, stored: Feeds) -> Feeds:
    """The build's own, unless that is one of its calibration samples."""
    return generated_sample(manifest, stages, [stored]) if manifest.sample == "calibration" else stored


def stored_sample(folder: Path, manifest: Manifest) -> Feeds:
    manifest.check_files(folder, [FILE_NAME])
    return checked_feeds(input_specs_of(manifest), load_arrays(folder / FILE_NAME))


def read_input(path: Path, inputs: Sequence[InputSpec], preprocess: Preprocess | None) -> Feeds:
    """From an image, or from a .npy or .npz file of ready inputs."""
    if path.suffix.lower() in (".npy", ".npz"):
        arrays = load_arrays(path)
        is_lone = len(arrays) == len(inputs) == 1
        return checked_feeds(inputs, {inputs[0].name: next(iter(arrays.values()))} if is_lone else arrays)
    if len(inputs) != 1:
        raise GraphfixError(f"the model has {len(inputs)} inputs; give them as an .npz file")
    if not inputs[0].layout:
        raise GraphfixError(f"input {inputs[0].describe()} is not an image; give it as an .npy or .npz file")
    if preprocess is None:
        raise GraphfixError(UNKNOWN)
    return {inputs[0].name: prepare(read_image(path), inputs[0], preprocess)[0]}
