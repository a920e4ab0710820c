"""An ONNX graph of convolutions and batch norms, as a network that torch can train from random weights."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor
from torch.nn import functional

_WITH_WEIGHTS = ("Conv", "ConvTranspose", "BatchNormalization")


def with_batch_norms(model: onnx.ModelProto) -> onnx.ModelProto:
    """One in place of the bias of each inner layer that has none after it."""
    graph, nodes = model.graph, []
    stored = {weight.name: weight for weight in graph.initializer}
    done = {node.input[0] for node in graph.node if node.op_type == "BatchNormalization"}
    done |= {output.name for output in graph.output}
    for node in graph.node:
        nodes.append(node)
        if node.op_type in ("Conv", "ConvTranspose") and (result := node.output[0]) not in done:
            channels = stored[node.input[1]].dims[node.op_type == "ConvTranspose"]
            starts = {f"{result}.{part}": start for part, start in (("scale", 1), ("bias", 0), ("mean", 0), ("var", 1))}
            for bias in node.input[2:]:
                graph.initializer.remove(stored[bias])
            graph.initializer.extend(numpy_helper.from_array(np.full(channels, x, "f"), n) for n, x in starts.items())
            node.output[0] = f"{result}.raw"
            del node.input[2:]
            nodes.append(helper.make_node("BatchNormalization", [node.output[0], *starts], [result], f"{result}.norm"))
    graph.CopyFrom(helper.make_graph(nodes, graph.name, graph.input, graph.output, graph.initializer))
    return model


@dataclass(frozen=True)
class Layer:
    op: str
    parameters: list[Tensor]
    """The weights, or a batch norm's scales, and any bias."""
    groups: int
    is_last: bool


class Trainable(torch.nn.Module):
    """Unlike `graphfix.to_torch`, it keeps batch norms, and takes images of any size."""

    def __init__(self, model: onnx.ModelProto) -> None:
        super().__init__()
        self._model, nodes = model, model.graph.node
        self._attributes = [{a.name: helper.get_attribute_value(a) for a in node.attribute} for node in nodes]
        learned = {name for node in nodes if node.op_type in _WITH_WEIGHTS for name in node.input[1:3]}
        self._names = [weight.name for weight in model.graph.initializer]
        for at, weight in enumerate(model.graph.initializer):
            values = torch.tensor(numpy_helper.to_array(weight))
            if weight.name in learned:
                self.register_parameter(str(at), torch.nn.Parameter(values))
            else:
                self.register_buffer(str(at), values)

    def stored(self) -> dict[str, Tensor]:
        return {name: getattr(self, str(at)) for at, name in enumerate(self._names)}

    def layers(self) -> list[Layer]:
        graph, stored = self._model.graph, self.stored()
        ends = {output.name for output in graph.output}
        return [
            Layer(node.op_type, [stored[name] for name in node.input[1:3]], own.get("group", 1), node.output[0] in ends)
            for node, own in zip(graph.node, self._attributes, strict=True)
            if node.op_type in _WITH_WEIGHTS
        ]

    def forward(self, images: Tensor) -> list[Tensor]:
        graph = self._model.graph
        values = self.stored() | {graph.input[0].name: images.contiguous(memory_format=torch.channels_last)}
        for node, attributes in zip(graph.node, self._attributes, strict=True):
            values[node.output[0]] = self._compute(node.op_type, attributes, *map(values.get, node.input))
        return [values[output.name].float() for output in graph.output]

    def _compute(self, op: str, attributes: dict[str, Any], x: Any, *rest: Any) -> Tensor:
        """Only the forms that the builders write."""
        window = {"stride": attributes.get("strides"), "padding": attributes.get("pads", [])[:2]}
        match op:
            case "Conv":
                return functional.conv2d(x, *rest, **window, groups=attributes.get("group", 1))
            case "ConvTranspose":
                return functional.conv_transpose2d(x, *rest, **window)
            case "BatchNormalization":
                return functional.batch_norm(x, *rest[2:], *rest[:2], training=self.training)
            case "MaxPool":
                return functional.max_pool2d(x, attributes["kernel_shape"], **window)
            case "Relu":
                return x.relu_()
            case "Add":
                return x + rest[0]
            case "Concat":
                return torch.cat([x, *rest], 1)
            case "Resize":
                return functional.interpolate(x, scale_factor=2.0)
            case "Reshape" if len(rest[0]) == 5:  # The first of a shuffle's three nodes does it all.
                return functional.channel_shuffle(x, int(rest[0][1]))
            case "Reshape" | "Transpose":
                return x
        raise ValueError(f"cannot train a {op}")

    def as_onnx(self) -> onnx.ModelProto:
        model = onnx.ModelProto.FromString(self._model.SerializeToString())
        for weight, values in zip(model.graph.initializer, self.stored().values(), strict=True):
            weight.CopyFrom(numpy_helper.from_array(values.detach().cpu().contiguous().numpy(), weight.name))
        return model
