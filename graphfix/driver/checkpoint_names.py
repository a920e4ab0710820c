"""Names a recovery checkpoint after what went into it, so that no other run resumes or replaces it.

A later release must arrive at the same name, so nothing here may depend on the package's version.
"""

import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import onnx

from graphfix.config.board_times import BoardTimes
from graphfix.config.options import Options, ResolvedOptions
from graphfix.data.samples import Calibration
from graphfix.driver.source import Source
from graphfix.passes.base import Pass
from graphfix.targets.base import Target
from graphfix.train.labelled import Labelled

_TOOLS = ("sdk", "tvmc", "tvmc_timeout", "host", "jobs", "cache")
NO_EFFECT_ON_TRAINING = ("recover", "max_drop", "dump_after", "optimize", "pictures", "filled", *_TOOLS)
_ONLY_FOR_A_BUDGET = ("clock", "board_times", "camera", "colours")
"""Without one, they change nothing that is trained."""
_ONCE_THE_SAME_FOR_ALL = ("resize", "runner")
"""Their defaults now go by other options, which the name holds."""


def checkpoint_paths(output: Path, source: Source, options: Options, labelled: Labelled | None = None) -> list[Path]:
    """The name to save under, and then earlier ones. Those of version 0.1 rest on only a few of the samples.

    Only the options that are set count, so that a new one leaves the name as it was. A release that changes a default
    must also look under the name that the old default gives.
    """
    chosen = {name: value for name, value in _set_fields(options).items() if name not in NO_EFFECT_ON_TRAINING}
    chosen.pop("input_values", None)  # They are in the model.
    for name in _ONCE_THE_SAME_FOR_ALL:
        if isinstance(options, ResolvedOptions) and not options.is_chosen(name):
            chosen.pop(name, None)
    if not options.has_budget:
        chosen = {name: value for name, value in chosen.items() if name not in _ONLY_FOR_A_BUDGET}
    if labelled is not None:
        chosen["labels"] = labelled.images_digest
    if options.optimize != "none":
        chosen["search"] = [options.optimize, options.max_drop]
    data, folder = source.drawn, output.resolve()
    # "conv" was the default, and its name left it out. No run saves there now, so neither mode takes the other's.
    attention = chosen.pop("attention", "auto")
    namings = [chosen | {"attention": attention}, *[chosen] * (attention in ("auto", "conv"))]
    texts = [json.dumps([each, len(data.fit)], sort_keys=True, default=_plain) for each in namings]
    contents = data.digest + (labelled.truths_digest if labelled else "")
    paths = [_path(output, source.model, text + more, data) for more in (contents, "") for text in texts]
    # What lies beside a mount point, such as a container's volume, may not outlive the run.
    is_cut_off = os.path.ismount(folder) or (folder.is_dir() and not os.access(folder.parent, os.W_OK))
    return [folder / path.name for path in paths] if is_cut_off else paths


def _path(output: Path, model: onnx.ModelProto, settings: str, data: Calibration) -> Path:
    digest = hashlib.sha256(model.SerializeToString(deterministic=True))
    digest.update(settings.encode())
    for feeds in [*data.check, data.fit[0], data.fit[-1]]:
        for array in feeds.values():
            digest.update(array.tobytes())
    folder = output.resolve()
    return folder.with_name(f"{folder.name}.recovery-{digest.hexdigest()[:12]}.pt")


def _set_fields(instance: Any) -> dict[str, object]:
    """Those of a dataclass that differ from their defaults."""
    chosen = {}
    for each in fields(instance):
        default = each.default_factory() if callable(each.default_factory) else each.default
        if json.dumps(getattr(instance, each.name), default=_plain) != json.dumps(default, default=_plain):
            chosen[each.name] = getattr(instance, each.name)
    return chosen


def _plain(value: Any) -> object:
    """For what JSON has no form of."""
    if isinstance(value, Target):
        return [value.name, value.description]
    if isinstance(value, Pass):
        return [value.name, _set_fields(value) if is_dataclass(value) else vars(value)]
    if isinstance(value, BoardTimes):
        return dict(value.step_ms)
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    return _set_fields(value) if is_dataclass(type(value)) else getattr(value, "__name__", type(value).__name__)
