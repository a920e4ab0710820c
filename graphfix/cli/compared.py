"""What `eval` and `predict` share: several models, each with its own way to take images."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from graphfix.cli.image_flags import add_image_flags, preprocess_from
from graphfix.cli.option_flags import add_classes_flag, add_input_flags
from graphfix.config.messages import printable
from graphfix.data.preprocess import Preprocess

if TYPE_CHECKING:
    from graphfix.driver.opening import Opened


def add_model_flags(parser: argparse.ArgumentParser, verb: str) -> None:
    add_classes_flag(parser, f"{verb} only these classes (default: those of a narrowed build)")
    add_input_flags(parser)
    add_image_flags(parser)


def open_models(args: argparse.Namespace) -> list[Opened]:
    """A model with dynamic sizes takes those of a build that it is compared with."""
    from graphfix.driver.opening import open_any

    builds = {path: open_any(path) for path in args.models if path.is_dir()}
    lent = next(({spec.name: spec.shape for spec in each.runner.inputs} for each in builds.values()), None)
    shapes, values = dict(args.input_shapes or ()), dict(args.input_values or ())
    return [builds.get(path) or open_any(path, shapes, lent, values) for path in args.models]


def settings_of(args: argparse.Namespace, models: Sequence[Opened]) -> list[Preprocess | None]:
    """An ONNX file stores none, so it borrows that of a build it is compared with."""
    from graphfix.artifact.image_flags import preprocess_for
    from graphfix.artifact.reader import opened

    borrowed, settings = next(filter(None, (each.preprocess for each in models)), None), list[Preprocess | None]()
    for path, each in zip(args.models, models, strict=True):
        if each.preprocess or each.model:
            settings.append(preprocess_from(args, each.preprocess or borrowed or each.usual_preprocess))
        else:
            with opened(path) as manifest:
                settings.append(preprocess_for(path, manifest, preprocess_from(args)))
    return settings


def titles(paths: Sequence[Path]) -> list[str]:
    names_differ = len({path.name for path in paths}) == len(paths)
    return [printable(path.name if names_differ and path.name else str(path)) for path in paths]
