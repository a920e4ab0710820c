"""Settles how a stored build takes images."""

from pathlib import Path

from graphfix.artifact.manifest import Manifest
from graphfix.artifact.reader import input_specs_of
from graphfix.artifact.sample import stored_sample
from graphfix.data.preprocess import Preprocess
from graphfix.data.value_ranges import check_flags, value_ranges


def preprocess_for(folder: Path, manifest: Manifest, given: Preprocess | None) -> Preprocess | None:
    """The build's own. If it has none, the flags', which must fit the arrays that it was calibrated on."""
    if manifest.preprocess or given is None:
        return manifest.preprocess
    inputs = input_specs_of(manifest)
    # An earlier build has no ranges, but its sample is one of the arrays.
    ranges = manifest.calibration.get("ranges") or value_ranges([stored_sample(folder, manifest)], inputs)
    check_flags(given, inputs, ranges)
    return given
