"""The user's model. Every command loads, normalizes and rewrites it through this."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import onnx

from graphfix.config.options import Options
from graphfix.data.preprocess import NOT_GIVEN, Preprocess
from graphfix.errors import GraphfixError
from graphfix.evaluate.options import EvalOptions
from graphfix.ir.convert import from_onnx
from graphfix.ir.files import ModelSource, load
from graphfix.ir.input_shapes import InputShapes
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
        self.exported = load(given)
        """With its own input size, and all its classes."""
        self._options, self._scoring = options, scoring or EvalOptions()
        self._resized = with_input_shapes(self.exported, options.input_shapes)
        self.model = self._narrowed(self._resized, options.input_shapes)

    def _narrowed(self, model: onnx.ModelProto, shapes: InputShapes) -> onnx.ModelProto:
        if not self._options.classes:
            return model
        from graphfix.evaluate.class_choice import with_only_classes  # Slow to import.

        return with_only_classes(normalize(model, shapes), self._options.classes, self._scoring)

    @cached_property
    def normalized(self) -> onnx.ModelProto:
        return normalize(self.model, self._options.input_shapes)

    @cached_property
    def drawn(self) -> Calibration:
        """Generated samples, if there is no `calib`."""
        from graphfix.data.samples import load_samples  # Lint needs none of these slow imports.
        from graphfix.ir.runtime import input_specs

        options, inputs = self._options, input_specs(self.normalized)
        return load_samples(self.calib, inputs, options.preprocess, count=options.calib_count, seed=options.seed)

    @cached_property
    def samples(self) -> Calibration:
        """Those drawn, less any outliers, unless the ranges are to hold every value."""
        from graphfix.fitting.outliers import find_outliers

        data, keeps_all = self.drawn, self._options.ranges == "minmax"
        outliers = [] if data.origin == "generated" else find_outliers(self.network(), data.used)
        fate = "and coarsens every other sample" if keeps_all else "so it was left out; a build clips such inputs"
        warnings = [
            f"{data.used.name(at)} drives layer {layer!r} to {times:.0f} times its usual peak, {fate}"
            for at, layer, times in outliers
        ]
        if outliers and not keeps_all:
            data = data.without({each.place for each in outliers})
        return replace(data, warnings=(*data.warnings, *warnings))

    @property
    def preprocess(self) -> Preprocess | None:
        """None if it is not known."""
        given = self._options.preprocess
        return None if given is NOT_GIVEN and self.drawn.origin == "arrays" else given

    def unnarrowed(self) -> onnx.ModelProto:
        """Runnable, with all its classes."""
        return with_fixed_inputs(self._resized, self._options.input_shapes)

    @cached_property
    def before_resizing(self) -> onnx.ModelProto | None:
        """Runnable and with all its classes, if `--input-shape` changed an image size that the export states."""
        from graphfix.ir.runtime import input_specs

        if not self._options.input_shapes:
            return None
        try:
            model = with_fixed_inputs(self.exported)
        except GraphfixError:  # It states none.
            return None
        before, after = ([s.size for s in input_specs(each) if s.layout] for each in (model, self.normalized))
        return model if before != after else None

    def narrowed_before_resizing(self) -> onnx.ModelProto | None:
        return None if self.before_resizing is None else self._narrowed(self.before_resizing, {})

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
