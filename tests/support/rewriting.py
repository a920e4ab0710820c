"""Runs passes or a whole plan on a model, and compares the result with the source in onnxruntime."""

from dataclasses import dataclass, replace

import numpy as np
import onnx

from graphfix.config.options import Options
from graphfix.ir.convert import from_onnx, to_onnx
from graphfix.ir.normalize import normalize
from graphfix.partition.cutting import cut_into_stages
from graphfix.partition.placement import place
from graphfix.partition.rewriting import rewrite
from graphfix.passes.runner import run_passes
from graphfix.targets import get_target
from support.graphs import op_types, random_feeds, run_onnx


@dataclass
class Result:
    source: onnx.ModelProto
    model: onnx.ModelProto
    outcomes: list
    refused: list
    """The operators that the target does not take, or for a plan, those placed on the CPU."""
    stages: list | None = None
    reasons: dict | None = None

    @property
    def ops(self):
        return op_types(self.model)

    @property
    def devices(self):
        return [stage.device for stage in self.stages]

    @property
    def changed_by(self):
        return [outcome.name for outcome in self.outcomes if outcome.rewritten]

    @property
    def declined(self):
        return " ".join(reason for outcome in self.outcomes for reason in outcome.declined.values())

    def pairs(self):
        feeds = random_feeds(self.source, seed=99)[0]
        wanted, got = run_onnx(self.source, feeds), run_onnx(self.model, feeds)
        assert list(got) == list(wanted)
        assert [values.shape for values in got.values()] == [values.shape for values in wanted.values()]
        return [(wanted[name], got[name]) for name in wanted]

    def assert_exact(self):
        onnx.checker.check_model(self.model, full_check=True)
        for wanted, got in self.pairs():
            np.testing.assert_allclose(got, wanted, rtol=0, atol=2e-5 * np.abs(wanted).max())
        return self

    def assert_exact_and_supported(self):
        assert self.refused == []
        return self.assert_exact()

    def error(self):
        return max(relative_error(wanted, got) for wanted, got in self.pairs())


def relative_error(wanted, got):
    """Root mean square, as a share of the output's own."""
    wanted = wanted.astype(np.float64)
    return float(np.sqrt(np.mean((got - wanted) ** 2) / np.mean(wanted**2)))


def apply(model, *passes, samples=0, **options):
    target, network = get_target(Options(**options)), from_onnx(normalize(model))
    by_macs = replace(target, cost_model=None)
    outcomes = list(run_passes(network, passes, by_macs, random_feeds(model, samples)))
    return Result(model, to_onnx(network), outcomes, [node.op for node in network.nodes if not target.supports(node)])


def plan(model, samples=0, **options):
    """All of the target's passes, then the partitioner."""
    options = Options(**options)
    target, network = get_target(options), from_onnx(normalize(model, options.input_shapes))
    rewritten = rewrite(network, target, options.cut, random_feeds(model, samples))
    placement = place(rewritten.network, target, rewritten.head)
    on_cpu = [node.op for device, nodes in placement.stages for node in nodes if device == "cpu"]
    stages = cut_into_stages(rewritten.network, placement)
    return Result(model, to_onnx(rewritten.network), rewritten.outcomes, on_cpu, stages, placement.reasons)
