"""Keeps what follows the last layers exact, where approximating it would save no NPU stage."""

from collections.abc import Collection

from graphfix.ir.activations import smooth_activations
from graphfix.ir.convolution import Convolution
from graphfix.ir.network import Network, Provenance, assemble, downstream, upstream
from graphfix.partition.head import HeadReason
from graphfix.passes import ExpandActivations, FoldAffine, LowerPiecewiseLinear, RespellGated
from graphfix.passes.approximate.unalign_corners import has_uneven_corners
from graphfix.passes.runner import run_passes
from graphfix.targets.base import Target

_RESPELLINGS = (ExpandActivations, RespellGated, LowerPiecewiseLinear, FoldAffine)


def inexact_tail(network: Network, target: Target, head: Collection[str]) -> dict[str, HeadReason]:
    """The smooth activations and resizes after the last layers that have no exact NPU form, and all that follows."""
    layers = [node.outputs[0] for node in network.nodes if node.name not in head and Convolution.of(node)]
    before = {node.name for node in upstream(layers)}
    tail = [node for node in network.nodes if node.name not in before and node.name not in head]
    if not layers or all(map(target.supports, tail)):
        return {}
    part, own = network.extract(tail), network.provenance
    trial = assemble(part.nodes, part.inputs, part.outputs, Provenance(own.header, dict(own.names)))
    list(run_passes(trial, [step for step in target.passes if isinstance(step, _RESPELLINGS)], target))
    refused = {trial.provenance.origin(node) for node in trial.nodes if not target.supports(node)}
    names = {node.name for node in tail if node.name in refused and has_uneven_corners(node)}
    for site in smooth_activations(part):
        if any(node.name in refused for node in site.nodes):
            names.update(node.name for node in site.nodes)
    return dict.fromkeys(downstream(node for node in tail if node.name in names), HeadReason.INEXACT)
