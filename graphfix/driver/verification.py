"""Checks each pass, and the finished build, against the source model on held-back samples."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from graphfix.data.inputs import Feeds
from graphfix.driver.source import Source
from graphfix.errors import GraphfixError
from graphfix.evaluate.agreement import agreement, largest_relative_error
from graphfix.ir.convert import to_onnx
from graphfix.ir.network import Network, upstream
from graphfix.ir.nodes import Node, is_custom, kind, producer, variables
from graphfix.ir.runtime import Session
from graphfix.ir.scores import holds_scores
from graphfix.passes.base import Fidelity
from graphfix.passes.runner import Outcome
from graphfix.report.model import CheckedSample, PassReport

EXACT_TOLERANCE = 1e-3
"""Of an output's largest value. Float rounding stays far below it, and a wrong rewrite far above."""
_EXAMPLES = 3
_Run = Callable[[Feeds], Feeds]
_SELECTIONS = ("TopK", "NonMaxSuppression", "NonZero", "ArgMax", "ArgMin")


def comparable_part(network: Network) -> Network | None:
    """The network before its custom operators and selections, or None if it has neither.

    The first cannot run here. After the second, a tiny change reorders whole outputs.
    """
    excluded: set[str] = set()
    kept: list[Node] = []
    for node in network.nodes:
        if is_custom(node) or kind(node) in _SELECTIONS or any(t.name in excluded for t in variables(node)):
            excluded.update(tensor.name for tensor in node.outputs)
        else:
            kept.append(node)
    return network.extract(kept) if excluded else None


class Verifier:
    def __init__(self, source: Source, samples: Sequence[Feeds]) -> None:
        normalized = source.network()
        self._agreement = partial(agreement, is_faint=source.samples.origin == "generated")
        self.samples = list(samples)
        self.passes: list[PassReport] = []
        self.warnings: list[str] = []
        self.results: list[Feeds] = []
        """What the finished build gave for `samples`."""
        self.is_partial = comparable_part(normalized) is not None
        """Whether comparisons stop short of the model's outputs."""
        self._latest = self._checked_values(normalized, 1)[0]
        if self.is_partial:
            self.expected = comparable_outputs(normalized, self.samples)
            return
        session = Session(source.runnable())
        self.expected = [session.run(feeds) for feeds in self.samples]
        if min(agreement(self.expected[:1], [self._latest]).values(), default=1) < 0.99:
            self.warnings.append("converting the opset and folding constants changed the model's outputs")

    def after_pass(self, outcome: Outcome, whole: Callable[[], Network]) -> None:
        error = score = None
        if outcome.rewritten and outcome.fidelity is Fidelity.EXACT:
            before, self._latest = self._latest, self._checked_values(whole(), 1, outcome.name)[0]
            error = largest_relative_error(before, self._latest)
            if error > EXACT_TOLERANCE:
                raise GraphfixError(
                    f"pass {outcome.name} should be exact, but changed an output by {error:.2%} of its range"
                )
        elif outcome.rewritten:
            results = self._checked_values(whole(), len(self.samples), outcome.name)
            self._latest, score = results[0], min(self._agreement(self.expected, results).values(), default=None)
        if outcome.rewritten:
            self._follow_renaming(whole)
        self.passes.append(PassReport(**vars(outcome), error=error, agreement=score))

    def resume(self, passes: Sequence[PassReport], rewritten: Network) -> None:
        """Take over the checks of an earlier run, which made this network."""
        self.passes = list(passes)
        self._latest = self._checked_values(rewritten, 1)[0]
        self._follow_renaming(lambda: rewritten)

    def _checked_values(self, network: Network, count: int, after: str | None = None) -> list[Feeds]:
        """Scores count apart too, since beside boxes in pixels no change to them would look large."""
        joins = [node for node in map(producer, network.outputs) if node is not None and kind(node) == "Concat"]
        scores = [tensor.name for node in joins for tensor in variables(node) if holds_scores(tensor)]
        return comparable_outputs(network, self.samples[:count], after, [] if self.is_partial else scores)

    def _follow_renaming(self, whole: Callable[[], Network]) -> None:
        """A pass may rename a tensor where the comparison stops."""
        if self.is_partial and self._latest.keys() != self.expected[0].keys():
            self.expected = comparable_outputs(whole(), self.samples)

    def final_agreement(self, run_build: _Run, run_npu: _Run, quantized: Network) -> dict[str, float]:
        """`run_npu` gives the outputs of the simulated stages, from which a partial comparison goes on."""
        if self.is_partial:
            self.results = _from_npu_outputs(quantized, [feeds | run_npu(feeds) for feeds in self.samples])
        else:
            self.results = list(map(run_build, self.samples))
        return self._agreement(self.expected, self.results)

    @property
    def examples(self) -> list[CheckedSample]:
        return list(map(CheckedSample, self.samples, self.expected, self.results[:_EXAMPLES]))


def _from_npu_outputs(quantized: Network, known: Sequence[Feeds]) -> list[Feeds]:
    part = comparable_part(quantized) or quantized
    missing = [tensor for tensor in part.outputs if tensor.name not in known[0]]
    rest = part.extract(upstream(missing, frozenset(known[0])), missing)
    found = comparable_outputs(rest, [{tensor.name: values[tensor.name] for tensor in rest.inputs} for values in known])
    return [{t.name: (values | more)[t.name] for t in part.outputs} for values, more in zip(known, found, strict=True)]


def comparable_outputs(
    network: Network, samples: Sequence[Feeds], after: str | None = None, also: Sequence[str] = ()
) -> list[Feeds]:
    part = comparable_part(network) or network
    if not part.outputs:
        return [{} for _ in samples]
    try:
        session = Session(to_onnx(part), also)
        return [session.run(feeds) for feeds in samples]
    except Exception as error:  # An attribute that a pass set to anything at all can fail in many ways.
        if after is None:
            raise
        raise GraphfixError(f"after pass {after}, {error}") from error
