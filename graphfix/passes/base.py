"""What a pass is."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import StrEnum
from typing import ClassVar

from graphfix.data.inputs import Feeds
from graphfix.errors import GraphfixError
from graphfix.ir.builder import Builder
from graphfix.ir.network import Network
from graphfix.ir.nodes import Node, Tensor, macs
from graphfix.ir.pattern import Declined, Match, Pattern, find

MAX_SWEEPS = 32


class Fidelity(StrEnum):
    EXACT = "exact"
    """Outputs stay the same, up to float rounding."""
    APPROXIMATE = "approximate"


@dataclass(frozen=True)
class Curve:
    """A fitted activation against the original, sampled at `x`."""

    node: str
    x: list[float]
    original: list[float]
    fitted: list[float]


def count_macs(network: Network) -> float:
    return sum(map(macs, network.nodes))


@dataclass
class Context:
    """What one run of a pass may use, and the record of what it did."""

    network: Network
    samples: Sequence[Feeds] = ()
    """Calibration inputs. Without any, a fitted pass gives the right structure and generic values."""
    is_supported: Callable[[Node], bool] = lambda node: False
    """Whether the target runs this node as it is."""
    rewritten: list[str] = field(default_factory=list)
    declined: dict[str, str] = field(default_factory=dict)
    curves: list[Curve] = field(default_factory=list)
    cost: Callable[[Network], float] = count_macs
    """The target's estimate of a network's time, in any unit."""
    broken_rules: Callable[[Node], set[str]] = lambda node: set()
    """The codes of the target's rules that this node breaks."""
    whole: Callable[[], Network] | None = None
    """Gives a copy of `network` with its CPU head, where that has been set aside."""
    too_slow: Callable[[float, int], str | None] = lambda cost, values: None
    """Why a lowering of this cost is not worth saving the CPU an operator that reads and writes so many values."""
    modes: dict[str, str] = field(default_factory=dict)
    """The mode that the pass chose for each site."""

    def with_head(self) -> Network:
        return self.network if self.whole is None else self.whole()

    def check_sites(self, chosen: Iterable[str], found: Collection[str]) -> None:
        """Refuse a plan for another model. A choice at a node where there is none to make is recorded."""
        for name in chosen:
            if name not in found and name not in self.network.provenance.names:
                raise GraphfixError(f"the plan names {name!r}, which this model lacks")
            if name not in found:
                self.declined[name] = "the plan names it, but there is nothing to choose there"

    @contextmanager
    def editing(self, node: Node) -> Iterator[Builder]:
        """Edit the graph around one node. Records the change or the refusal, and names the node in errors."""
        origin = self.network.provenance.origin(node)
        build, edits = Builder(self.network, node), self.network.edit_count
        try:
            yield build
        except Declined as reason:
            self.declined[origin] = str(reason)
        except Exception as error:
            raise GraphfixError(f"at node {origin!r}: {error}") from error
        build._discard_unused()
        if self.network.edit_count != edits:
            self.rewritten.append(origin)


class Pass(ABC):
    """A change to a whole graph. Subclass it as a frozen dataclass whose fields are the options."""

    name: ClassVar[str]
    fidelity: ClassVar[Fidelity]
    is_coarse: ClassVar[bool] = False
    """Whether its result is only roughly like the source, so that a recovery first trains it in float."""

    @abstractmethod
    def apply(self, context: Context) -> None:
        """Edit `context.network`."""

    def __str__(self) -> str:
        """As `--passes` spells it."""
        options = ", ".join(f"{name}={value!r}" for name, value in vars(self).items() if value != {})
        return f"{self.name}({options})" if options else self.name


def is_graphfixs(step: Pass) -> bool:
    return type(step).__module__.startswith("graphfix.")


class Rewrite(Pass):
    """A pass that replaces each match of a pattern, sweeping the graph until none is left."""

    pattern: ClassVar[Pattern]
    only_where_unsupported: ClassVar[bool] = False
    """Leave alone the matches whose outermost node the target already runs."""

    @abstractmethod
    def rewrite(self, match: Match, build: Builder) -> Tensor | Sequence[Tensor] | None:
        """What replaces the outputs of `match.node`, or None where there is nothing to do."""

    def apply(self, context: Context) -> None:
        sweep_until_stable(context, self.pattern.op_types, self._visit)

    def _visit(self, context: Context, node: Node) -> None:
        match = find(self.pattern, context.network, node, context.broken_rules)
        if match is None or (self.only_where_unsupported and context.is_supported(node)):
            return
        with context.editing(node) as build:
            result = self.rewrite(match, build)
            if result is not None:
                context.network.replace_outputs(node, result if isinstance(result, Sequence) else [result])


def sweep_until_stable(context: Context, op_types: Iterable[str], visit: Callable[[Context, Node], None]) -> None:
    """Visit the nodes of these types, again and again, until that changes nothing."""
    network, wanted = context.network, {op_type.rpartition(".")[2] for op_type in op_types}
    for _ in range(MAX_SWEEPS):
        edits = network.edit_count
        context.declined.clear()
        for node in [node for node in network.nodes if node.op in wanted]:
            if node.outputs:  # An earlier visit may have removed it.
                visit(context, node)
        if network.edit_count == edits:
            return
        network.tidy()
    raise GraphfixError(f"still rewriting node {context.rewritten[-1]!r} after {MAX_SWEEPS} sweeps")
