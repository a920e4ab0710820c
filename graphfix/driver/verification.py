"""Checks each pass against the source model on held-back samples."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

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
from graphfix.report.model import PassReport

EXACT_TOLERANCE = 1e-3
"""Of an output's largest value. Float rounding stays far below it, and a wrong rewrite far above."""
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


@dataclass
class Checks:
    """What checking the passes found. It holds nothing of the samples."""

    is_partial: bool
    """Whether comparisons stop short of the model's outputs."""
    passes: list[PassReport] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    renamed: Network | None = None
    """If a pass renamed a tensor where they stop, the network just after it, which then stands for the source."""

    def expected(self, source: Source, samples: Sequence[Feeds]) -> list[Feeds]:
        if self.is_partial:
            return comparable_outputs(self.renamed or source.network(), samples)
        return [source.session.run(feeds) for feeds in samples]


def agreement_on(source: Source, expected: Sequence[Feeds], results: Sequence[Feeds]) -> dict[str, float]:
    return agreement(expected, results, is_faint=source.samples.origin == "generated")


class Verifier:
    """Fills `checks`, pass by pass."""

    def __init__(self, source: Source, samples: Sequence[Feeds]) -> None:
        normalized, self._source, self._samples = source.network(), source, list(samples)
        self.checks = Checks(comparable_part(normalized) is not None)
        self._latest = self._checked_values(normalized, 1)[0]
        self._expected = self.checks.expected(source, self._samples)
        if min(agreement(self._expected[:1], [self._latest]).values(), default=1) < 0.99:
            self.checks.warnings.append("converting the opset and folding constants changed the model's outputs")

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
            results = self._checked_values(whole(), len(self._samples), outcome.name)
            self._latest = results[0]
            score = min(agreement_on(self._source, self._expected, results).values(), default=None)
        if outcome.rewritten:
            self._follow_renaming(whole)
        self.checks.passes.append(PassReport(**vars(outcome), error=error, agreement=score))

    def resume(self, passes: Sequence[PassReport], rewritten: Network) -> None:
        """Take over the checks of an earlier run, which made this network."""
        self.checks.passes = list(passes)
        self._latest = self._checked_values(rewritten, 1)[0]
        self._follow_renaming(rewritten.copy)

    def _checked_values(self, network: Network, count: int, after: str | None = None) -> list[Feeds]:
        """Scores count apart too, since beside boxes in pixels no change to them would look large."""
        joins = [node for node in map(producer, network.outputs) if node is not None and kind(node) == "Concat"]
        scores = [tensor.name for node in joins for tensor in variables(node) if holds_scores(tensor)]
        return comparable_outputs(network, self._samples[:count], after, [] if self.checks.is_partial else scores)

    def _follow_renaming(self, whole: Callable[[], Network]) -> None:
        if self.checks.is_partial and self._latest.keys() != self._expected[0].keys():
            self.checks.renamed = whole()
            self._expected = self.checks.expected(self._source, self._samples)


def from_npu_outputs(quantized: Network, known: Sequence[Feeds]) -> list[Feeds]:
    """Where a partial comparison stops, from the inputs and the outputs of the simulated stages."""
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
