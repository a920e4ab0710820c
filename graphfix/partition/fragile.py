"""Tries out what must stay in float for the sake of the fragile nodes."""

from collections.abc import Callable, Collection, Sequence

import numpy as np

from graphfix.data.inputs import Feeds
from graphfix.ir.builder import Builder
from graphfix.ir.fragility import fragile_nodes, is_pick
from graphfix.ir.layers import is_layer, up_to_the_last_layers
from graphfix.ir.network import Network, downstream, upstream
from graphfix.ir.nodes import Node, consumers, element_count, producer
from graphfix.ir.quant_params import INT8_STEPS

_SAMPLES = 8
_HARMLESS, _HARMLESS_IN_FLOATS = 0.03, 0.01
"""As a share of the result's variance, or of its picks."""
_WORTH_THE_CPU = 2.0
"""Keeping more in float must divide the error by this."""


def needed_in_float(network: Network, head: Collection[str], samples: Sequence[Feeds]) -> set[str]:
    """The names of those nodes, outside the head."""
    fragile = fragile_nodes(network) if samples else ()
    chains = [(node, chain) for node in fragile if (chain := _from_the_last_layers(node))]
    if not chains:
        return set()
    from graphfix.ir.runtime import observer

    parts = [network.extract([*chain, node], node.outputs[-1:]) for node, chain in chains]
    tensors = network.tensors()
    run = observer(network, [tensors[name] for part in parts for name in part.tensors()])
    layers = {node.name for node in network.nodes if is_layer(node) and node.name not in head}
    before_a_layer = {node.name for node in up_to_the_last_layers(network)}

    def may_move_layers(part: Network) -> bool:
        """Amid a network that is dear, and later layers may not mind the error. Ties are worth it even there."""
        is_worth_it = part.nodes[-1].name not in before_a_layer or part.outputs[0].dtype == np.bool_
        return is_worth_it and bool(layers - {node.name for node in part.nodes})

    trials = [_Trial(part, head, may_move_layers(part)) for part in parts]
    for step in (_Trial.measure_ranges, _Trial.measure_errors):
        for seen in map(run, samples[:_SAMPLES]):
            for trial in trials:
                step(trial, seen)
    return {name for trial in trials for name in trial.least_in_float() if name not in head}


def _from_the_last_layers(node: Node) -> list[Node]:
    """The nodes up to this one, in order."""
    before = upstream(node.inputs)
    earlier = {each.name for each in upstream([layer.inputs[0] for layer in before if is_layer(layer)])}
    after = set(downstream(each for each in before if is_layer(each) and each.name not in earlier))
    chain = [each for each in before if each.name in after]
    return chain if all(element_count(tensor) for each in chain for tensor in each.outputs if tensor.name) else []


class _Trial:
    """Runs a chain with int8's rounding where the NPU would have all of it, only its layers, and none of it."""

    def __init__(self, part: Network, head: Collection[str], may_move_layers: bool) -> None:
        self._part, self._end = part, part.nodes[-1]
        chain, layers = part.nodes[:-1], [node for node in part.nodes[:-1] if is_layer(node)]
        self._on_the_npu = [[node for node in nodes if node.name not in head] for nodes in (chain, layers)]
        self._on_the_npu += [[]] * may_move_layers
        self._bounds = {name: (0.0, 0.0) for name, tensor in part.tensors().items() if tensor.dtype == np.float32}
        self._runs: list[Callable[[Feeds], Feeds]] = []
        self._errors, self._surpluses = np.zeros((2, len(self._on_the_npu)))
        self._results = list[np.ndarray]()

    def measure_ranges(self, seen: Feeds) -> None:
        for name, (low, high) in self._bounds.items():
            values = seen[name][np.isfinite(seen[name])]
            self._bounds[name] = float(values.min(initial=low)), float(values.max(initial=high))

    def measure_errors(self, seen: Feeds) -> None:
        self._runs = self._runs or list(map(self._rounded, self._on_the_npu))
        name = self._part.outputs[0].name
        is_finite = np.isfinite(seen[name])
        self._results.append(wanted := seen[name][is_finite].astype(np.float64))
        for at, run in enumerate(self._runs):
            got = run({tensor.name: seen[tensor.name] for tensor in self._part.inputs})[name][is_finite]
            errors = got != wanted if is_pick(self._end) else (got - wanted) ** 2
            self._errors[at] += errors.sum() if np.isfinite(got).all() else np.inf
            self._surpluses[at] += got.sum() - wanted.sum() if got.dtype == bool else 0

    def least_in_float(self) -> list[str]:
        results = np.concatenate(self._results)
        whole = results.size * (1 if is_pick(self._end) or not results.size else results.var())
        harmless = whole * (_HARMLESS_IN_FLOATS if self._part.outputs[0].dtype == np.float32 else _HARMLESS)
        # Noise only moves a peak. Ties add more of them, which the squared error may not show.
        measures = self._errors, np.abs(self._surpluses)
        is_enough = [each <= max(harmless, _WORTH_THE_CPU * each.min()) for each in measures]
        if not (level := int(np.argmax(np.sum(is_enough, axis=0)))):
            return []
        left = {node.name for node in self._on_the_npu[level]}
        return [node.name for node in self._part.nodes if node.name not in left]

    def _rounded(self, on_the_npu: Sequence[Node]) -> Callable[[Feeds], Feeds]:
        from graphfix.ir.runtime import observer

        part, names = self._part.copy(self._part.provenance.aside()), {node.name for node in on_the_npu}
        for name, tensor in part.tensors().items():
            low, high = self._bounds.get(name, (0, 0))
            if low < high and ((maker := producer(tensor)) is None or maker.name in names):
                readers, op, step = consumers(tensor), Builder(part, self._end).op, (high - low) / INT8_STEPS
                rounded = op("Mul", op("Round", op("Div", tensor, step)), step)
                for reader in readers:
                    reader.inputs = [rounded if each is tensor else each for each in reader.inputs]
        part.tidy()
        return observer(part, part.outputs)
