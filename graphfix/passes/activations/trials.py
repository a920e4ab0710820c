"""Builds one activation aside, between the convolutions around it, to ask the target what a mode would cost."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import onnx_graphsurgeon as gs

from graphfix.ir.activations import Activation
from graphfix.ir.builder import Builder
from graphfix.ir.convolution import Convolution
from graphfix.ir.network import Network, Provenance, upstream
from graphfix.ir.nodes import Node, Tensor, consumers, parameter_count, producer
from graphfix.passes.activations.hinge import Hinge
from graphfix.passes.trials import zero_weights

Make = Callable[[Builder, Tensor], Tensor]


def trial(network: Network, site: Activation, make: Make) -> tuple[Network, Tensor]:
    """The network, and the activation's result in it."""
    maker = producer(site.source)
    conv = Convolution.of(maker)
    build, scratch, first = _start(network, maker.inputs[0] if maker and conv else site.source)
    result = make(build, _blank(conv).apply(build, first) if conv else first)
    readers = [Convolution.of(reader) for reader in consumers(site.result)]
    ends = [_blank(each).apply(build, result) for each in readers if each]
    if not (readers and all(readers)):
        ends.append(result)
    return Network(gs.Graph(upstream(ends), [first], ends), scratch), result


def reader_trial(network: Network, reader: Node, *, is_shifted: bool) -> Network:
    """A convolution alone, or after the pass that adds an offset to its input."""
    build, scratch, first = _start(network, reader.inputs[0])
    conv = Convolution.of(reader)
    assert conv is not None
    end = _blank(conv).apply(build, build.op("Add", first, 1.0) if is_shifted else first)
    return Network(gs.Graph(upstream([end]), [first], [end]), scratch)


def like_hinge(build: Builder, x: Tensor, site: Activation, hinge: Hinge, *, is_loose: bool = False) -> Tensor:
    """The passes that a hinge leaves, once its arithmetic is folded."""
    result, maker = build.op("Relu", x), producer(x)
    if hinge.alpha < 1:
        result = build.op("LeakyRelu", result)
    if hinge.branch_top:
        result = build.op("Add", result, build.op("Relu", build.like(maker, *maker.inputs)[0] if maker else x))
    if not is_loose and any((conv := Convolution.of(reader)) and any(conv.pads) for reader in consumers(site.result)):
        result = build.op("Add", result, 1.0)
    return result


def weight_count(network: Network) -> int:
    return sum(map(parameter_count, network.nodes))


def _start(network: Network, like: Tensor) -> tuple[Builder, Provenance, Tensor]:
    scratch = Provenance(network.provenance.header, inferred=network.provenance.inferred)
    build = Builder(Network(gs.Graph(), scratch), gs.Node("Identity", "trial"))
    return build, scratch, gs.Variable("x", np.float32, like.shape)


def _blank(conv: Convolution) -> Convolution:
    return replace(conv, weights=zero_weights(*conv.weights.shape))
