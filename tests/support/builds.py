"""Builds small models through the whole pipeline, and looks at what was written."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

import graphfix
from graphfix.backends.tflite.graph import Graph
from graphfix.data.samples import load_samples
from graphfix.evaluate.finding import predictors_for
from graphfix.ir.runtime import input_specs
from support.graphs import random_feeds, run_onnx
from support.rewriting import relative_error


@dataclass
class Built:
    source: onnx.ModelProto
    folder: Path
    report: object
    samples: list

    @property
    def manifest(self):
        return json.loads((self.folder / "manifest.json").read_text("utf-8"))

    @property
    def stages(self):
        return [stage.name for stage in self.report.stages]

    @property
    def cpu_ops(self):
        return [node.op for node in self.report.nodes if node.reason]

    def onnx(self, stem="model"):
        return onnx.load(self.folder / f"{stem}.onnx")

    def tflites(self):
        return [path.read_bytes() for path in sorted(self.folder.glob("*.tflite")) if not path.stem.endswith("_vela")]

    def graphs(self):
        return list(map(Graph.read, self.tflites()))

    def run(self, feeds):
        return graphfix.open_build(self.folder).run(feeds)

    def run_source(self, feeds):
        return run_onnx(self.source, feeds)

    def error(self, reference=None):
        """Of the delivered files against the source, or another model, on the worst output."""
        build = graphfix.open_build(self.folder)
        pairs = [(run_onnx(reference or self.source, feeds), build.run(feeds)) for feeds in self.samples[:3]]
        assert all(list(wanted) == list(got) for wanted, got in pairs)
        return max(
            relative_error(*(np.stack([side[name] for side in sides]) for sides in zip(*pairs, strict=True)))
            for name in pairs[0][0]
        )


def generated_samples(model, preprocess):
    """Arrays that fit these image flags."""
    return list(load_samples(None, input_specs(model), preprocess, count=12).fit)


def save_samples(path, samples):
    np.savez(path, **{name: np.concatenate([feeds[name] for feeds in samples]) for name in samples[0]})
    return path


def build(model, folder, samples=None, path=None, count=12, scoring=(), **options):
    """Into `folder`/build, calibrated on random inputs unless `samples` are given. A verdict takes 16.

    With no cache, whose keys do not show what a test has patched.
    """
    samples = samples or random_feeds(model, count)
    folder.mkdir(exist_ok=True)
    calib = save_samples(folder / "calib.npz", samples)
    options, scoring = graphfix.Options(**{"cache": False, **options}), graphfix.EvalOptions(**dict(scoring))
    report = graphfix.compile(path or model, folder / "build", options, calib=calib, scoring=scoring)
    return Built(model, folder / "build", report, samples)


def predictor_of(build, preprocess=None, samples=(), **decoding):
    """Of an open build."""
    preprocess = preprocess or build.preprocess or graphfix.Preprocess()
    return predictors_for([build], [preprocess], graphfix.EvalOptions(**decoding), lambda *_: samples)[0]
