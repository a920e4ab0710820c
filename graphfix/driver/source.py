"""The user's model and its calibration data, and what is found once about the two."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import onnx

from graphfix.config.options import Options, ResolvedOptions
from graphfix.data.cache import Cache
from graphfix.data.preprocess import Preprocess, stated_preprocess
from graphfix.driver.exporting import load_or_export
from graphfix.errors import GraphfixError
from graphfix.evaluate.options import EvalOptions
from graphfix.ir.convert import from_onnx
from graphfix.ir.files import ModelSource
from graphfix.ir.input_values import with_input_values
from graphfix.ir.layers import up_to_the_last_layers
from graphfix.ir.network import Network
from graphfix.ir.normalize import normalize
from graphfix.ir.resizing import with_input_shapes
from graphfix.ir.runnable import with_fixed_inputs
from graphfix.ir.training_mode import REMEDY, training_nodes
from graphfix.partition.rewriting import AfterPass, Rewritten, rewrite
from graphfix.targets.base import Target

if TYPE_CHECKING:  # Lint needs none of these slow imports.
    from graphfix.data.inputs import Feeds, InputSpec
    from graphfix.data.quality import Problem
    from graphfix.data.samples import Calibration
    from graphfix.evaluate.predictor import Predictor, Runner
    from graphfix.evaluate.task import Task
    from graphfix.ir.runtime import Session

_Value = TypeVar("_Value")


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
        self.exported, shapes = with_input_values(load_or_export(given), options.input_values, options.input_shapes)
        """With its own input size, and all its classes."""
        options = replace(options, input_shapes=shapes)
        usual = stated_preprocess({entry.key: entry.value for entry in self.exported.metadata_props})
        self._options, self._scoring = (
            ResolvedOptions.usual(options).filling(preprocess=usual),
            scoring or EvalOptions(),
        )
        self._found: dict[str, Any] = {}
        self.model = self._resized = with_input_shapes(self.exported, options.input_shapes)
        if options.classes:
            self.model = self._narrowed(self.normalized)
            del self.normalized

    def _narrowed(self, normalized: onnx.ModelProto) -> onnx.ModelProto:
        from graphfix.evaluate.class_choice import with_only_classes

        return with_only_classes(normalized, self._options.classes, self._task_with_all_classes, self._scoring.names)

    @cached_property
    def normalized(self) -> onnx.ModelProto:
        if found := next(training_nodes(self.model), None):
            name, op, what = found
            raise GraphfixError(f"the model was exported in training mode: its {op} {name!r} {what}. It needs {REMEDY}")
        return normalize(self.model, self._options.input_shapes)

    @cached_property
    def inputs(self) -> list[InputSpec]:
        from graphfix.ir.runtime import input_specs

        return input_specs(self.normalized)

    def network(self) -> Network:
        """A new copy to edit."""
        return from_onnx(self.normalized)

    @cached_property
    def session(self) -> Session:
        """With its own operators: the reference for every check."""
        from graphfix.ir.runtime import with_its_head

        return with_its_head(with_fixed_inputs(self.model, self._options.input_shapes))

    def _unnarrowed(self) -> onnx.ModelProto:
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
        before, after = ([s.size for s in specs if s.layout] for specs in (input_specs(model), self.inputs))
        return model if before != after else None

    @cached_property
    def session_before_resizing(self) -> Session | None:
        from graphfix.ir.runtime import Session

        if (model := self.before_resizing) is None:
            return None
        return Session(self._narrowed(normalize(model)) if self._options.classes else model)

    @cached_property
    def drawn(self) -> Calibration:
        """Generated samples, if there is no `calib`."""
        from graphfix.driver.states import is_left_to_the_model, with_states

        fed_back = [spec for spec in self.inputs if spec.name in self.states and is_left_to_the_model(spec, self.calib)]
        data = self.given([spec for spec in self.inputs if spec not in fed_back])
        return with_states(data, self.session.run, fed_back, self.states) if fed_back else data

    def given(self, inputs: Sequence[InputSpec]) -> Calibration:
        """What `calib` has for these."""
        from graphfix.data.samples import load_samples

        options = self._options
        return load_samples(self.calib, inputs, options.preprocess, count=options.calib_count, seed=options.seed)

    @cached_property
    def states(self) -> dict[str, str]:
        from graphfix.driver.states import find_states

        if len(self.inputs) == 1 and not self._options.states:
            return {}
        return find_states(self.network(), self.inputs, self._options.states, self.calib)

    @cached_property
    def cache(self) -> Cache:
        """For all that follows from this model, these samples, and the way that its outputs are read."""
        from graphfix.data.samples import digest_of
        from graphfix.evaluate.decoders import BUILT_IN

        options, data, scoring = self._options, self.drawn, self._scoring
        if scoring.decoder not in (None, *BUILT_IN):
            return Cache()
        models = [
            each.SerializeToString(deterministic=True)
            for each in [self.exported, self.model][: 1 + bool(options.classes)]
        ]
        content = options.seed if data.origin == "generated" else data.digest
        fed_back = self.states, digest_of(data.spare) if self.states else None
        samples = data.origin, content, len(data.fit), len(data.check), fed_back
        reading = scoring.decoder, scoring.anchors, scoring.xy_scale, scoring.box_format
        cache = Cache.of_this_machine(is_kept=options.cache)
        return cache.under(models, options.input_shapes, samples, self.preprocess, options.ranges == "minmax", reading)

    def once(self, key: object, find: Callable[[], _Value]) -> _Value:
        """For a small result that many plans share. Its key is as the cache takes it."""
        if (text := repr(key)) not in self._found:
            self._found[text] = self.cache.under(key).get(find)
        return self._found[text]

    @cached_property
    def samples(self) -> Calibration:
        """Those drawn, less any outliers, unless the ranges are to hold every value."""
        from graphfix.calibrate.outliers import find_outliers

        data, keeps_all, outliers = self.drawn, self._options.ranges == "minmax", []
        if data.origin != "generated":
            outliers = self.cache.under("outliers").get(lambda: find_outliers(self.network(), self.drawn.used))
        fate = "and coarsens every other sample" if keeps_all else "so it was left out; a build clips such inputs"
        warnings = [
            f"{data.used.name(at)} drives layer {layer!r} to {times:.0f} times its usual peak, {fate}"
            for at, layer, times in outliers
        ]
        warnings += [
            f"input {name!r} is the same in every sample, so the layers after it are calibrated for that value alone. "
            "Give samples in which it varies, or --state if an output feeds it, or --input-value if it never changes"
            for name in self.unvaried
        ]
        if outliers and not keeps_all:
            data = data.without({each.place for each in outliers})
        return replace(data, fit=replace(data.fit, cache=self.cache), warnings=(*data.warnings, *warnings))

    @cached_property
    def unvaried(self) -> list[str]:
        """The inputs that reach a layer and never vary, beside one that does."""
        samples = self.drawn.used
        if self.drawn.origin != "arrays" or len(self.inputs) < 2 or len(samples) < 2:
            return []
        first, read = samples[0], {t.name for node in up_to_the_last_layers(self.network()) for t in node.inputs}
        same = list(first)
        for feeds in samples:
            if not (same := [name for name in same if (feeds[name] == first[name]).all()]):
                break
        return [name for name in same if name in read and len(same) < len(first)]

    @property
    def preprocess(self) -> Preprocess | None:
        """None if it is not known."""
        is_known = self._options.is_chosen("preprocess") or self.drawn.origin != "arrays"
        return self._options.preprocess if is_known else None

    @cached_property
    def problems(self) -> list[Problem]:
        """With the samples, or with their preprocessing."""
        from graphfix.data.value_ranges import check_flags, value_ranges

        def find() -> list[Problem]:
            from graphfix.evaluate.suitability import data_problems

            # With fewer classes or at another size it finds less, whatever the preprocessing.
            as_trained = (self.before_resizing if data.origin == "images" else None) or self._unnarrowed()
            return data_problems(as_trained, data.fit, self._options.preprocess, self._scoring)

        if (data := self.drawn).origin == "generated":
            return []
        if data.origin == "arrays" and self.preprocess:
            check_flags(self.preprocess, self.inputs, value_ranges(self.samples.used, self.inputs))
        return self.cache.under("problems").get(find)

    @cached_property
    def _task_with_all_classes(self) -> Task:
        from graphfix.evaluate.finding import find_task
        from graphfix.evaluate.task import Task
        from graphfix.ir.runtime import with_its_head

        try:
            session = with_its_head(self._unnarrowed()) if self._options.classes else self.session
        except GraphfixError as error:  # A custom operator.
            return Task(None, reason=str(error))
        return find_task(session, self.drawn.fit, self._scoring, self.preprocess)

    @cached_property
    def task(self) -> Task:
        from graphfix.evaluate.class_choice import narrowed_task

        if self._options.classes:
            return narrowed_task(self._task_with_all_classes)
        return self.cache.under("task").get(lambda: self._task_with_all_classes)

    @property
    def scoring(self) -> EvalOptions:
        """The user's, with the decoder that was found."""
        return replace(self._scoring, decoder=self.task.decoder)

    def predictor(self, runner: Runner | None = None) -> Predictor:
        """Whatever is made of the source is read as the source is."""
        from graphfix.evaluate.predictor import Predictor

        return Predictor(runner or self.session, self._options.preprocess, self.task)

    @cached_property
    def named(self) -> dict[str, str]:
        """The metadata that holds `--names`, where the model's own does not yet."""
        if (file := self._scoring.names) is None or self._options.classes:
            return {}
        from graphfix.evaluate.labels.names import CHARACTERS, as_metadata, own_names
        from graphfix.evaluate.naming import names_of

        others = {entry.key: entry.value for entry in self.model.metadata_props if entry.key != "names"}
        if self.task.decoder is None:
            return {"names": as_metadata(own_names(others, file, None))}
        predictor = self.predictor()
        predictor.info = replace(predictor.info, metadata=others)
        names = names_of(predictor, file)
        return {CHARACTERS: "\n".join(names.values())} if self.task.kind == "text" else {"names": as_metadata(names)}

    def note_task(self, network: Network) -> None:
        """Tells the fits what matters in its outputs."""
        from graphfix.evaluate.predictions import joint_count

        network.provenance.finds_objects = self.task.may_find_objects
        network.provenance.scores_objects = self.task.may_find_objects and self.task.decoder is not None
        if self.task.decoder and self.task.kind == "keypoints":
            network.provenance.joints = self.once("joints", lambda: joint_count(self.predictor().blank_prediction))

    def sketch(self, target: Target, cut: str | Sequence[str]) -> Rewritten:
        """Rewritten with no data, so only its structure counts."""
        return rewrite(self.network(), target, cut)

    def rewrite(
        self,
        target: Target,
        cut: str | Sequence[str],
        after_pass: AfterPass = lambda outcome, whole: None,
        samples: Sequence[Feeds] | None = None,
    ) -> Rewritten:
        """Fitted for its task on its own samples, unless others are given."""
        network = self.network()
        if samples is None:
            samples = self.samples.fit
            self.note_task(network)
        return rewrite(network, target, cut, samples, after_pass)
