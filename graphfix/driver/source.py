"""The user's model. Every command loads, normalizes and rewrites it through this."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import onnx

from graphfix.config.options import Options
from graphfix.evaluate.options import EvalOptions
from graphfix.ir.convert import from_onnx
from graphfix.ir.files import ModelSource, load
from graphfix.ir.network import Network
from graphfix.ir.normalize import normalize
from graphfix.ir.resizing import with_input_shapes
from graphfix.ir.runnable import with_fixed_inputs
from graphfix.partition.rewriting import AfterPass, Rewritten, rewrite
from graphfix.targets.base import Target

if TYPE_CHECKING:
    from graphfix.data.inputs import Feeds
    from graphfix.data.samples import Calibration


class Source:
    """Of `options`, it uses those that describe the model and its data."""

    def __init__(
        self,
        given: ModelSource,
        options: Options,
        calib: str | os.PathLike[str] | None = None,
        scoring: EvalOptions | None = None,
    ) -> None:
        self.path = None if isinstance(given, onnx.ModelProto) else Path(given)
        self.calib = None if calib is None else Path(calib)
        self.model = with_input_shapes(load(given), options.input_shapes)
        self._options = options
        if options.classes:
            from graphfix.evaluate.class_choice import with_only_classes  # Slow to import.

            self.model = with_only_classes(
                normalize(self.model, options.input_shapes), options.classes, scoring or EvalOptions()
            )

    @cached_property
    def normalized(self) -> onnx.ModelProto:
        return normalize(self.model, self._options.input_shapes)

    @cached_property
    def samples(self) -> Calibration:
        """Generated ones, if there is no `calib`."""
        from graphfix.data.samples import load_samples  # Lint needs neither of these slow imports.
        from graphfix.ir.runtime import input_specs

        options, inputs = self._options, input_specs(self.normalized)
        return load_samples(self.calib, inputs, options.preprocess, count=options.calib_count, seed=options.seed)

    def runnable(self) -> onnx.ModelProto:
        """With its own operators: the reference for every check."""
        return with_fixed_inputs(self.model, self._options.input_shapes)

    def network(self) -> Network:
        """A new copy to edit."""
        return from_onnx(self.normalized)

    def rewrite(
        self,
        target: Target,
        samples: Sequence[Feeds] = (),
        after_pass: AfterPass = lambda outcome, whole: None,
        cut: str | Sequence[str] | None = None,
    ) -> Rewritten:
        return rewrite(self.network(), target, cut or self._options.cut, samples, after_pass)
