"""Checks each pass against the source model on held-back samples."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from graphfix.data.inputs import Feeds
from graphfix.driver.source import Source
from graphfix.errors import GraphfixError
from graphfix.evaluate.agreement import agreement, largest_relative_error
from graphfix.ir.cores import side_by_side
from graphfix.ir.network import Network, upstream
from graphfix.ir.nodes import Node, is_custom, kind, producer, variables
from graphfix.ir.runtime import Session
from graphfix.ir.scores import holds_scores
from graphfix.passes.base import Fidelity
from graphfix.passes.runner import Outcome
from graphfix.report.model import PassReport
from graphfix.targets.pass_list import BUILT_IN_PASSES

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
        return side_by_side(source.session.run, samples)


def agreement_on(source: Source, expected: Sequence[Feeds], results: Sequence[Feeds]) -> dict[str, float]:
    return agreement(expected, results, is_faint=source.samples.origin == "generated")


class Verifier:
    """Checks each pass. graphfix's own exact passes are checked together, and one by one only if that fails."""

    def __init__(self, source: Source, samples: Sequence[Feeds]) -> None:
        normalized, self._source, self._samples = source.network(), source, list(samples)
        self._checks, self._waiting = Checks(comparable_part(normalized) is not None), dict[int, Network]()
        self._latest = self._checked_values(normalized, 1)[0]
        self._expected = self._checks.expected(source, self._samples)
        if min(agreement(self._expected[:1], [self._latest]).values(), default=1) < 0.99:
            self._checks.warnings.append("converting the opset and folding constants changed the model's outputs")

    @property
    def checks(self) -> Checks:
        self._check_waiting()
        return self._checks

    def after_pass(self, outcome: Outcome, whole: Callable[[], Network]) -> None:
        score, passes = None, self._checks.passes
        if outcome.rewritten and outcome.fidelity is Fidelity.EXACT:
            self._waiting[len(passes)] = whole()
        elif outcome.rewritten:
            self._check_waiting()
            results = self._checked_values(whole(), len(self._samples), outcome.name)
            self._latest = results[0]
            score = min(agreement_on(self._source, self._expected, results).values(), default=None)
            self._follow_renaming(whole)
        passes.append(PassReport(**vars(outcome), error=None, agreement=score))
        if outcome.name not in BUILT_IN_PASSES or self._checks.is_partial:
            self._check_waiting()

    def _check_waiting(self) -> None:
        if waiting := self._waiting:
            self._waiting = {}
            try:
                self._check_exact(list(waiting), waiting[max(waiting)])
            except GraphfixError:
                for at, network in waiting.items():
                    self._check_exact([at], network)

    def _check_exact(self, places: Sequence[int], network: Network) -> None:
        passes = self._checks.passes
        after = self._checked_values(network, 1, name := passes[places[-1]].name)[0]
        if (error := largest_relative_error(self._latest, after)) > EXACT_TOLERANCE:
            raise GraphfixError(f"pass {name} should be exact, but changed an output by {error:.2%} of its range")
        self._latest = after
        self._follow_renaming(network.copy)
        for at in places:
            passes[at] = replace(passes[at], error=error)

    def resume(self, passes: Sequence[PassReport], rewritten: Network) -> None:
        """Take over the checks of an earlier run, which made this network."""
        self.checks.passes = list(passes)
        self._latest = self._checked_values(rewritten, 1)[0]
        self._follow_renaming(rewritten.copy)

    def _checked_values(self, network: Network, count: int, after: str | None = None) -> list[Feeds]:
        """Scores count apart too, since beside boxes in pixels no change to them would look large."""
        joins = [node for node in map(producer, network.outputs) if node is not None and kind(node) == "Concat"]
        scores = [tensor.name for node in joins for tensor in variables(node) if holds_scores(tensor)]
        return comparable_outputs(network, self._samples[:count], after, [] if self._checks.is_partial else scores)

    def _follow_renaming(self, whole: Callable[[], Network]) -> None:
        if self._checks.is_partial and self._latest.keys() != self._expected[0].keys():
            self._checks.renamed = whole()
            self._expected = self._checks.expected(self._source, self._samples)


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
        session = Session.using_up(part.copy(), also)
        return side_by_side(session.run, samples)
    except Exception as error:  # An attribute that a pass set to anything at all can fail in many ways.
        if after is None:
            raise
        raise GraphfixError(f"after pass {after}, {error}") from error
