"""Between `onnx.ModelProto` and `Network`."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
import onnx_graphsurgeon as gs
from onnx import helper, numpy_helper

from graphfix.ir.network import Network, Provenance
from graphfix.ir.quant_params import QuantParams

_HEADER_FIELDS = ("ir_version", "producer_name", "producer_version", "domain", "model_version", "doc_string")
_SCALE, _ZERO_POINT = "SCALE_TENSOR", "ZERO_POINT_TENSOR"


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def attributes_of(node: onnx.NodeProto) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def captured_names(node: onnx.NodeProto) -> list[str]:
    """The outer tensors that a node's subgraphs read."""
    captured: dict[str, None] = {}
    for graph in subgraphs(node):
        local = {value.name for value in graph.input} | {value.name for value in graph.initializer}
        local |= {name for inner in graph.node for name in inner.output}
        read = [name for inner in graph.node for name in [*inner.input, *captured_names(inner)]]
        read += [value.name for value in graph.output]
        captured.update(dict.fromkeys(name for name in read if name and name not in local))
    return list(captured)


def from_onnx(model: onnx.ModelProto, provenance: Provenance | None = None) -> Network:
    """An editable copy of a model. A part of another network is given that one's `provenance`."""
    working = onnx.ModelProto()
    working.CopyFrom(model)
    provenance = provenance or Provenance(_header(model))
    name_nodes(working.graph, provenance)
    _read_annotations(working.graph, provenance)
    _lift_constant_nodes(working.graph)
    for node in working.graph.node:
        if any(True for _ in subgraphs(node)):
            provenance.control_flow[node.name] = onnx.NodeProto.FromString(node.SerializeToString())
            node.input.extend(captured_names(node))
            node.ClearField("attribute")
    working.ClearField("functions")
    network = Network(gs.import_onnx(working), provenance)
    network.tidy()
    _unshare_constants(network)
    return network


def to_onnx(network: Network, *, annotate: bool = False) -> onnx.ModelProto:
    """The network as a model. `annotate` records the scales it came with, in ONNX's own field for them."""
    network.graph.name = network.provenance.header.graph.name or "graph"
    model = gs.export_onnx(network.graph, do_type_check=False)
    for name in (*_HEADER_FIELDS, "opset_import", "metadata_props", "functions"):
        model.ClearField(name)
    model.MergeFrom(network.provenance.header)
    for node in model.graph.node:
        if node.name in network.provenance.control_flow:
            node.CopyFrom(network.provenance.control_flow[node.name])
    if annotate:
        _write_annotations(model.graph, network.provenance)
    return model


def _header(model: onnx.ModelProto) -> onnx.ModelProto:
    header = onnx.ModelProto(**{name: getattr(model, name) for name in _HEADER_FIELDS})
    header.ir_version = max(model.ir_version, 4)  # Before 4, every initializer had to be an input too.
    header.opset_import.extend(model.opset_import)
    header.metadata_props.extend(model.metadata_props)
    header.functions.extend(model.functions)
    header.graph.name = model.graph.name
    return header


def _reserve_tensor_names(graph: onnx.GraphProto, provenance: Provenance) -> None:
    names = [value.name for value in graph.input] + [value.name for value in graph.initializer]
    provenance.names.update(dict.fromkeys(names, 0))
    for node in graph.node:
        provenance.names.update(dict.fromkeys(node.output, 0))
        for inner in subgraphs(node):
            _reserve_tensor_names(inner, provenance)


def name_nodes(graph: onnx.GraphProto, provenance: Provenance) -> None:
    """Give unnamed and repeated nodes names of their own, and reserve every name."""
    _reserve_tensor_names(graph, provenance)
    provenance.names.update(dict.fromkeys((node.name for node in graph.node), 0))
    taken = {""}
    for node in graph.node:
        if node.name in taken:
            node.name = provenance.unique(f"{node.name or node.op_type}:{next(filter(None, node.output), '')}")
        taken.add(node.name)


def _lift_constant_nodes(graph: onnx.GraphProto) -> None:
    for node in graph.node:
        if node.op_type == "Constant" and node.attribute[0].name == "value":
            graph.initializer.append(node.attribute[0].t)
            graph.initializer[-1].name = node.output[0]
            node.ClearField("output")


def _unshare_constants(network: Network) -> None:
    """Give each use its own constant: graphsurgeon unlinks a reader in time linear in their number."""
    provenance = network.provenance
    constants = {t.name: t for node in network.nodes for t in node.inputs if isinstance(t, gs.Constant)}
    for shared in constants.values():
        if len(shared.outputs) == 1 or any(node.name in provenance.control_flow for node in shared.outputs):
            continue
        for reader in list(shared.outputs)[:-1]:
            index = next(i for i, tensor in enumerate(reader.inputs) if tensor is shared)
            reader.inputs[index] = gs.Constant(provenance.unique(shared.name), shared.values)


def _read_annotations(graph: onnx.GraphProto, provenance: Provenance) -> None:
    stored = {value.name: value for value in graph.initializer}
    for annotation in graph.quantization_annotation:
        fields = {entry.key: stored.get(entry.value) for entry in annotation.quant_parameter_tensor_names}
        scale, zero_point = fields.get(_SCALE), fields.get(_ZERO_POINT)
        if scale is not None and annotation.tensor_name in stored:
            provenance.weight_scales[annotation.tensor_name] = numpy_helper.to_array(scale)
        elif scale is not None and zero_point is not None and zero_point.data_type == onnx.TensorProto.INT8:
            provenance.qparams[annotation.tensor_name] = QuantParams(
                numpy_helper.to_array(scale).item(), numpy_helper.to_array(zero_point).item()
            )


def _write_annotations(graph: onnx.GraphProto, provenance: Provenance) -> None:
    entries = {name: {_SCALE: scales} for name, scales in provenance.weight_scales.items()}
    for name, params in provenance.qparams.items():
        entries[name] = {_SCALE: np.array(params.scale, np.float32), _ZERO_POINT: np.array(params.zero_point, np.int8)}
    present = {name for node in graph.node for name in [*node.input, *node.output]}
    for name in sorted(present & entries.keys()):
        annotation = graph.quantization_annotation.add(tensor_name=name)
        for key, values in entries[name].items():
            graph.initializer.append(numpy_helper.from_array(values, f"{name}/{key}"))
            annotation.quant_parameter_tensor_names.add(key=key, value=f"{name}/{key}")


def node_proto(node: gs.Node) -> onnx.NodeProto:
    """For one with no tensor or graph among its attributes."""
    inputs, outputs = ([tensor.name for tensor in side] for side in (node.inputs, node.outputs))
    return helper.make_node(node.op, inputs, outputs, node.name, **node.attrs)


def type_of(tensor: gs.Tensor) -> onnx.TypeProto:
    if tensor.dtype is None:
        return onnx.TypeProto()
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(np.dtype(tensor.dtype)), tensor.shape)
