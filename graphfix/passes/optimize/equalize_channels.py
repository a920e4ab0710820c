"""Gives a feature map's channels like ranges, so that one int8 scale suits them all."""

from dataclasses import dataclass

import numpy as np

from graphfix.calibrate.pixels import by_channel
from graphfix.calibrate.policy import Need
from graphfix.calibrate.sweep import by_sample
from graphfix.data.inputs import Feeds
from graphfix.ir.channels import connected
from graphfix.ir.convolution import Convolution
from graphfix.ir.network import Network, Remedy
from graphfix.ir.nodes import Tensor, consumers, element_count, producer, variables
from graphfix.ir.quant_params import outlier_limit
from graphfix.passes.base import Context, Fidelity, Pass
from graphfix.passes.optimize.gain_classes import GainClasses, apply_gains, constant_factor, makes_any_gain, small_gate
from graphfix.passes.optimize.gated_activations import open_gates
from graphfix.passes.optimize.weak_channels import narrowings

_RARITY_POWER = 0.15
"""A channel is left room for its peak, times this power of that peak over its usual one."""
_SHARE_OF_CLIPPED = 0.1
"""A channel that stays below zero here is taken to reach this share of its depth above zero elsewhere."""
_MARGIN, _ENOUGH_SAMPLES = 0.15, 64
"""With fewer, a channel before a ReLU is left this share of its whole span, times the log of the shortfall."""
_LEAST_DEPTH = 0.3
"""The least share of the range above zero that is kept below it."""
_GATE_MARGIN = 1.3
"""Over the widest that a gate was seen to open."""
_LARGEST_GAIN, _LARGEST_GATE_GAIN = 1e4, 16
_LEAST_USEFUL_RATIO = 2.0


@dataclass(frozen=True)
class EqualizeChannels(Pass):
    """Scale up the channels with a small range in the convolutions that make them, and down in those that read them.

    It works through ReLUs, adds, splits, concats, shuffles, pools and squeeze-excite, on the NPU or the CPU. Where the
    target keeps a SiLU or a hard-swish exact and int8 would harm it, its gate gets an input of its own, so that a gain
    passes through that too. It needs data. A model that came with scales is left alone. `fills_gates` is for
    squeeze-excite on the NPU: it scales a gate's channels so that all open equally wide. A channel may stay `slack`
    times narrower than the rest: scaling it up also magnifies the rounding of the low-bit weights that read it.
    """

    name = "equalize-channels"
    fidelity = Fidelity.EXACT
    fills_gates: bool = False
    slack: float = 1.0

    def apply(self, context: Context) -> None:
        network = context.network
        if not context.samples or network.provenance.qparams:
            return
        open_gates(context)
        classes = GainClasses.of(context)
        free = {name: labels for name, labels in classes.labels.items() if not classes.is_fixed[labels].all()}
        if not free:
            return
        gains = _equalizing(context, classes, free)
        gains = np.minimum(gains, np.maximum(gains / self.slack, 1))
        gains *= narrowings(network, classes, gains)
        _cancel_factors(network, classes, gains)
        if self.fills_gates:
            _fill_gates(context, classes, gains)
        by_tensor = {name: gains[labels] for name, labels in free.items() if (gains[labels] != 1).any()}
        for node in filter(makes_any_gain, network.nodes):
            own = by_tensor.get(node.outputs[0].name, np.ones(1))
            if (ratio := own.max() / own.min()) >= _LEAST_USEFUL_RATIO:
                network.provenance.note(node, Remedy(f"channels were equalized, by up to {ratio:.0f} times"))
        apply_gains(context, by_tensor)


def _equalizing(context: Context, classes: GainClasses, free: dict[str, np.ndarray]) -> np.ndarray:
    """By class. All tensors that share channels are brought to one range, so that a Concat need not rescale."""
    count = len(classes.is_fixed)
    peaks, reaches = _peaks_and_reaches(context, classes, np.concatenate(list(free.values())))
    groups = connected(count, [(labels, np.full(len(labels), labels[0])) for labels in free.values()])
    tops, is_scaled = np.zeros(count), ~classes.is_fixed & (reaches > 0)
    np.maximum.at(tops, groups, peaks)
    is_scaled &= np.isfinite(tops[groups]) & (tops[groups] > 0)
    gains = np.divide(tops[groups], reaches, out=np.ones(count), where=is_scaled).clip(1 / _LARGEST_GAIN, _LARGEST_GAIN)
    least, most = np.full(count, np.inf), np.zeros(count)
    np.minimum.at(least, groups, gains)
    np.maximum.at(most, groups, gains)
    return np.where((most >= _LEAST_USEFUL_RATIO * least)[groups], gains, 1.0)


def _peaks_and_reaches(context: Context, classes: GainClasses, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """By class: the largest size that was seen, and the size to leave room for."""
    network, is_wanted = context.network, np.isin(np.arange(len(classes.is_fixed)), wanted)
    maps = [tensor for tensor in network.tensors().values() if tensor.name in classes.labels]
    names = {t.name for t in maps if is_wanted[classes.labels[t.name]].any() and _has_new_peaks(t, classes)}
    pools = {t.name: pool for t in maps if t.name in names and (pool := _pool_that_makes(t))}
    names |= {source.name for source, _ in pools.values()}
    tensors = [tensor for tensor in maps if tensor.name in names]

    def look(seen: Feeds, index: int) -> list[np.ndarray]:
        return [np.stack([-x.min(axis=1), x.max(axis=1)]).clip(0) for x in (by_channel(seen[t.name]) for t in tensors)]

    extremes = by_sample(network, tensors, context.samples, Need.EXTREMES, look)
    peaks, reaches = np.zeros((2, len(is_wanted)))
    margin = _MARGIN * max(np.log(_ENOUGH_SAMPLES / len(extremes)), 0)
    for tensor, rows in zip(tensors, map(np.stack, zip(*extremes, strict=True)), strict=True):
        is_rectified = not network.is_output(tensor) and all(reader.op == "Relu" for reader in consumers(tensor))
        sizes = np.nan_to_num(rows[:, 1] if is_rectified else _sizes(rows[:, 0], rows[:, 1]), nan=np.inf)
        is_usual = sizes.max(axis=1) <= outlier_limit(sizes.max(axis=1).tolist())
        peak, usual = sizes[is_usual].max(axis=0), sizes[is_usual].mean(axis=0)
        with np.errstate(invalid="ignore"):
            reach = np.nan_to_num(peak * (peak / usual) ** _RARITY_POWER)
        if is_rectified:
            unseen = _SHARE_OF_CLIPPED * rows[is_usual, 0].max(axis=0) * np.mean(sizes == 0, axis=0) ** 4
            reach = np.maximum(reach, np.minimum(unseen, reach.max()))
            reach = np.maximum(reach, peak + margin * (peak + rows[is_usual, 0].max(axis=0)))
        if tensor.name in pools:
            # One value a sample says little of a rare channel, and steps finer than its input's noise win nothing.
            source, weight_norms = pools[tensor.name]
            own = classes.labels[source.name]
            reach = np.maximum(reach, np.where(classes.is_fixed[own], peaks[own].max(), reaches[own]) * weight_norms)
        np.maximum.at(peaks, classes.labels[tensor.name], peak)
        np.maximum.at(reaches, classes.labels[tensor.name], reach)
    return peaks, reaches


def _pool_that_makes(tensor: Tensor) -> tuple[Tensor, np.ndarray] | None:
    """If an average pool does, written as a convolution: its input, and the norm of each channel's weights."""
    maker = producer(tensor)
    conv = Convolution.of(maker)
    if maker is None or conv is None or not conv.group == conv.input_count == conv.output_count:
        return None
    averages = (conv.weights >= 0).all() and element_count(tensor) < element_count(maker.inputs[0])
    return (maker.inputs[0], np.linalg.norm(conv.weights.reshape(conv.group, -1), axis=1)) if averages else None


def _sizes(depths: np.ndarray, heights: np.ndarray) -> np.ndarray:
    """Where most channels go little below zero, a few that do must not double the range of all."""
    with np.errstate(over="ignore"):
        usual = np.median(depths.max(axis=0) / (heights.max(axis=0) + 1e-30))
    return np.maximum(heights, depths / np.clip(usual, _LEAST_DEPTH, 1))


def _has_new_peaks(tensor: Tensor, classes: GainClasses) -> bool:
    """Not where values are only moved, pooled or rectified."""
    maker = producer(tensor)
    if maker is None or maker.op in ("Add", "Sub", "Sum", "Mul", "PRelu"):
        return True
    before = [classes.labels[source.name] for source in variables(maker) if source.name in classes.labels]
    return not before or not np.isin(classes.labels[tensor.name], np.concatenate(before)).all()


def _cancel_factors(network: Network, classes: GainClasses, gains: np.ndarray) -> None:
    """A constant Mul after fixed channels, as a fitted activation leaves before an Add, costs a pass on the NPU."""
    for node in network.nodes:
        factor = constant_factor(node)
        if factor is None or (factor <= 0).any():
            continue
        before, after = (classes.labels[tensor.name] for tensor in (variables(node)[0], node.outputs[0]))
        if classes.is_fixed[before].all() and not classes.is_fixed[after].any():
            gains[after] = 1 / factor


def _fill_gates(context: Context, classes: GainClasses, gains: np.ndarray) -> None:
    """On the NPU, a product's range is that of its signal times that of its gate."""
    network = context.network
    gated = [(node, gate) for node in network.nodes if (gate := small_gate(context, node))]
    gates = [gate for _, gate in gated]
    seen = by_sample(
        network, gates, context.samples, Need.EXTREMES, lambda seen, _: {t.name: np.abs(seen[t.name]) for t in gates}
    )
    is_taken = classes.is_fixed.copy()  # The gains of a sum were chosen for all of its terms.
    for node in network.nodes:
        if node.op in ("Add", "Sub", "Sum") and len(variables(node)) > 1:
            is_taken[classes.labels.get(node.outputs[0].name, [])] = True
    for node, gate in gated:
        signal = next(tensor for tensor in node.inputs if tensor is not gate)
        before, after = classes.labels[signal.name], classes.labels[node.outputs[0].name]
        peaks = np.max([values[gate.name].ravel() for values in seen], axis=0)
        if not is_taken[after].any() and 0 < peaks.max() < np.inf:
            gains[after] = gains[before] / (_GATE_MARGIN * peaks / peaks.max()).clip(1 / _LARGEST_GATE_GAIN, 1)
