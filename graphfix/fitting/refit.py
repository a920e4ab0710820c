"""Lets each convolution make up for the approximations just before it.

The error of one channel is partly a linear function of the others. That part is found by ridge
regression and folded into the weights, so it costs the NPU nothing.

Inputs come from the network before the approximation. Fitting on the rewritten one, or weighting by Fisher information,
shrinks strong responses and scores worse.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from graphfix.calibrate.focus import Focus
from graphfix.calibrate.sweep import sweep, threads_for_a_sample
from graphfix.data.inputs import Feeds
from graphfix.fitting.ridge import Moments, Regressions
from graphfix.ir.builder import Builder
from graphfix.ir.channels import Role, role
from graphfix.ir.convolution import Convolution
from graphfix.ir.cores import using_jobs
from graphfix.ir.network import Network, upstream
from graphfix.ir.nodes import Node, Tensor, constant, variables

_PIXELS = 384
_WIDEST_GROUP = 2048
_RIDGE = 2e-3
_RIDGE_FOR_FEW_PIXELS = 0.5
"""Times channels over pixels."""


def absorb_errors(before: Network, network: Network, samples: Sequence[Feeds]) -> None:
    """`network` is `before` with some nodes replaced.

    Each convolution sees only the errors made since the convolutions before it. Aiming at all the
    error gathered so far measured worse: it shrinks strong responses, and overfits.
    """
    readers, unchanged = _first_convolutions_after_changes(before, network)
    if not readers:
        return
    inputs = list({node.inputs[0].name: node.inputs[0] for node, _ in readers}.values())
    needed, changed_pixels = _changes(network, inputs, unchanged)
    moments = {(node.inputs[0].name, conv.group): Moments(conv.group) for node, conv in readers}
    scored = before.outputs if before.provenance.finds_objects else []

    def errors(seen: Feeds, index: int) -> Iterator[tuple[np.ndarray, ...]]:
        sample = partial(Focus((seen[tensor.name] for tensor in scored), index).sample, count=_PIXELS)
        got = changed_pixels(seen, sample)
        for name, _ in moments:
            values, exact = got[name], sample(seen[name])
            # Objects stand out from the mean and background does not, so the fit follows the objects.
            weights = np.square(values - values.mean(axis=1, keepdims=True)).mean(axis=0)
            yield values, exact - values, (weights + 1e-30) / (weights.mean() + 1e-30)

    originals = before.tensors()
    tensors = [*(originals[tensor.name] for tensor in [*needed, *inputs]), *scored]
    sweep(before, [Regressions(tensors, moments.values(), errors)], samples)
    for node, conv in readers:
        fitted = corrected(conv, moments[node.inputs[0].name, conv.group], border_share(node, conv))
        network.replace(node.outputs[0], fitted.apply(Builder(network, node), node.inputs[0]))


def _changes(
    network: Network, results: list[Tensor], known: frozenset[str]
) -> tuple[list[Tensor], Callable[..., Feeds]]:
    """What these tensors follow from, and a function that gives some of their pixels. Most need only those computed."""
    from graphfix.ir.runtime import observer

    is_local = {tensor.name: all(map(_is_by_pixel, upstream([tensor], known))) for tensor in results}
    parts = ([tensor for tensor in results if is_local[tensor.name] == side] for side in (True, False))
    local, whole = (network.extract(upstream(part, known), part) for part in parts)
    for tensor in local.tensors().values():
        tensor.shape = [1, tensor.shape[1], 1, None]
    with using_jobs(threads_for_a_sample()):
        run_local, run_whole = observer(local, local.outputs), observer(whole, whole.outputs)

    def pixels(seen: Feeds, sample: Callable[[np.ndarray], np.ndarray]) -> Feeds:
        rows, maps = run_local({t.name: sample(seen[t.name])[None, :, None] for t in local.inputs}), run_whole(seen)
        return {name: rows[name][0, :, 0] if each else sample(maps[name]) for name, each in is_local.items()}

    return [*local.inputs, *whole.inputs], pixels


def _is_by_pixel(node: Node) -> bool:
    maps, conv = [*variables(node), *node.outputs], Convolution.of(node)
    if role(node) is Role.OPAQUE or len({(each.shape[0], *each.shape[2:]) for each in maps}) > 1:
        return False
    if conv:
        return conv.kernel == conv.strides == (1, 1) and not any(conv.pads)
    is_even = all(set(x.shape[-2:]) <= {1} for x in map(constant, node.inputs) if x is not None)
    return node.op in ("Concat", "Split") or (is_even and node.op in ("Add", "Mul", "Clip", "Relu", "LeakyRelu"))


def _first_convolutions_after_changes(
    before: Network, network: Network
) -> tuple[list[tuple[Node, Convolution]], frozenset[str]]:
    """And the tensors that no change reaches without passing a convolution."""
    kept, changed = {node.name for node in before.nodes}, set[str]()
    readers = []
    for node in network.nodes:
        reads_change = any(tensor.name in changed for tensor in variables(node))
        if node.name in kept and (conv := Convolution.of(node)):
            if reads_change and conv.weights.shape[1] <= _WIDEST_GROUP:
                readers.append((node, conv))
        elif reads_change or node.name not in kept:
            changed.update(tensor.name for tensor in node.outputs)
    return readers, frozenset(network.tensors().keys() - changed)


def can_absorb_constant(conv: Convolution) -> bool:
    return not conv.transposed and conv.weights.shape[1] <= _WIDEST_GROUP


def border_share(node: Node, conv: Convolution) -> float:
    """Of the taps that read padding, where a constant moved into the bias is wrong."""
    if conv.transposed:
        return 1e6  # Its outputs have unequal taps everywhere.
    height, width = node.inputs[0].shape[2:]
    top, left, bottom, right = (max(pad, 0) for pad in conv.pads)
    return ((top + bottom) / height + (left + right) / width) / 3


def correction(errors: Moments, border_share: float = 0.0) -> np.ndarray:
    """The solution that predicts an error. The constant is held back as far as padding makes it wrong."""
    power = errors.powers
    spread = power - errors.means**2
    # A channel that hardly varied here may vary on other images, so it must not get a large weight.
    spread += 0.05 * spread.mean() + 1e-4 * power + 1e-12
    penalty = (_RIDGE + _RIDGE_FOR_FEW_PIXELS * (power.shape[1] - 1) / errors.count) * spread
    penalty[:, -1] = border_share + 1 / errors.count
    return errors.solve(penalty)


def corrected(conv: Convolution, errors: Moments, border_share: float) -> Convolution:
    """The convolution that also makes up for the predictable part of these errors of its input."""
    solution, width = correction(errors, border_share), conv.weights.shape[1]
    weights = conv.weights.reshape(errors.groups, -1, width, conv.weights[0, 0].size)
    mixed = weights + solution[:, None, :-1].astype(np.float32) @ weights
    bias = conv.offsets if conv.transposed else conv.offsets + conv.response_to(solution[:, -1].ravel())
    return replace(conv, weights=mixed.reshape(conv.weights.shape), bias=bias.astype(np.float32))
