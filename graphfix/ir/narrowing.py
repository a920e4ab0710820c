"""Removes elements from a model's outputs, with the filters of the last convolutions that compute only those."""

from collections.abc import Mapping

import numpy as np

from graphfix.errors import GraphfixError
from graphfix.ir.builder import Builder
from graphfix.ir.convolution import Convolution
from graphfix.ir.elementwise import is_scalar_function
from graphfix.ir.movement import move_all, only_moves
from graphfix.ir.network import Network, upstream
from graphfix.ir.nodes import Node, Tensor, axis_of, constant, kind, parameter, static_shape, variables

_MIXED = -1
_BY_ELEMENT = ("Add", "Sub", "Mul", "Div", "Pow", "Sigmoid", "Exp", "Identity", "Clip")


def remove_elements(network: Network, unwanted: Mapping[str, np.ndarray]) -> None:
    """`unwanted` has a mask for each output. Raises `GraphfixError` if anything else needs those filters."""
    filters, count = _last_filters(network)
    is_dropped = np.zeros(count + 1, bool)
    for name, mask in unwanted.items():
        if mask.any() and (name not in filters or (filters[name][mask] == _MIXED).any()):
            raise GraphfixError("its scores do not each come from one filter of a last convolution")
        is_dropped[filters[name][mask] if mask.any() else []] = True
    masks = {name: is_dropped[own] for name, own in filters.items() if is_dropped[own].any()}
    if any((masks[name] != mask).any() for name, mask in unwanted.items() if name in masks):
        raise GraphfixError("a filter of its last convolutions serves several classes")
    kept = {name: _kept_along_one_axis(mask) for name, mask in masks.items()}
    for node in network.nodes:
        if any(tensor.name in kept for tensor in [*node.inputs, *node.outputs]):
            _mend(node, Builder(network, node), kept)
    for name, tensor in network.tensors().items():
        if name in kept:
            axis, indices = kept[name]
            tensor.shape = [len(indices) if at == axis else size for at, size in enumerate(tensor.shape)]


def gather_elements(network: Network, unwanted: Mapping[str, np.ndarray]) -> None:
    """The same outputs, picked from the whole ones."""
    build, results = Builder(network, network.nodes[-1]), {}
    for tensor in (tensor for tensor in network.outputs if unwanted[tensor.name].any()):
        axis, indices = _kept_along_one_axis(unwanted[tensor.name])
        results[tensor.name] = build.op("Gather", tensor, indices, axis=axis)
    replace_outputs(network, results)


def replace_outputs(network: Network, results: Mapping[str, Tensor], *, keeps_the_rest: bool = True) -> None:
    """Each result is computed from the output whose name it takes."""
    outputs = []
    for old in network.outputs:
        if (new := results.get(old.name)) is not None:
            old.name, new.name = network.provenance.unique(f"{old.name}/all_classes"), old.name
        outputs += [new] if new is not None else [old] * keeps_the_rest
    network.graph.outputs = outputs
    network.tidy()


def _last_filters(network: Network) -> tuple[dict[str, np.ndarray], int]:
    """For each tensor from the last convolutions on, the one filter that each element comes from."""
    layers = [node for node in network.nodes if (conv := Convolution.of(node)) and conv.output_count > 1]
    before = {node.name for node in upstream([layer.inputs[0] for layer in layers])}
    ends = [node for node in network.nodes if (conv := Convolution.of(node)) and conv.group == 1]
    filters, count = {}, 0
    for node in (node for node in ends if node.name not in before):
        result = node.outputs[0]
        filters[result.name] = np.broadcast_to(count + np.arange(result.shape[1])[:, None, None], result.shape)
        count += result.shape[1]
    for node in network.nodes:
        is_reached = any(tensor.name in filters for tensor in node.inputs) and node.outputs[0].name not in filters
        if is_reached and all(static_shape(tensor) is not None for tensor in [*variables(node), *node.outputs]):
            filters.update(zip((tensor.name for tensor in node.outputs), _follow(node, filters), strict=True))
    return filters, count


def _follow(node: Node, filters: Mapping[str, np.ndarray]) -> list[np.ndarray]:
    def of(tensor: Tensor) -> np.ndarray:
        return filters.get(tensor.name, np.broadcast_to(_MIXED, tensor.shape))

    if kind(node) in ("Concat", "Split") or only_moves(node):
        return move_all(node, of)
    is_alone = len(variables(node)) == 1 and (kind(node) in _BY_ELEMENT or is_scalar_function(node))
    return [np.broadcast_to(of(variables(node)[0]) if is_alone else _MIXED, tensor.shape) for tensor in node.outputs]


def _kept_along_one_axis(mask: np.ndarray) -> tuple[int, np.ndarray]:
    for axis in range(mask.ndim):
        lines = np.moveaxis(mask, axis, 0).reshape(mask.shape[axis], -1)
        if (lines == lines[:, :1]).all() and not lines[:, 0].all():
            return axis, np.flatnonzero(~lines[:, 0])
    raise GraphfixError("its head does not keep the classes along one axis")


def _mend(node: Node, build: Builder, kept: Mapping[str, tuple[int, np.ndarray]]) -> None:
    def shape_of(tensor: Tensor) -> list[int]:
        axis, indices = kept.get(tensor.name, (None, ()))
        return [len(indices) if at == axis else size for at, size in enumerate(tensor.shape)]

    op, source, result = kind(node), variables(node)[0], node.outputs[0]
    if op in ("Conv", "ConvTranspose") and source.name not in kept:
        for index, axis in zip(range(1, len(node.inputs)), (int(op != "Conv"), 0), strict=False):
            node.inputs[index] = build.constant(node.inputs[index].values.take(kept[result.name][1], axis))
    elif op == "Reshape":
        node.inputs[1] = build.constant(shape_of(result))
    elif op == "Split":
        node.attrs.pop("num_outputs", None)
        node.inputs = [source, build.constant([shape_of(part)[axis_of(node)] for part in node.outputs])]
    elif op == "Slice":
        _mend_slice(node, build, *kept[source.name])
    elif result.name not in kept or op in ("Gather", "Tile", "Expand"):
        raise GraphfixError(f"node {node.name!r} ({node.op}) needs the scores of all classes")
    elif op in _BY_ELEMENT:
        axis, indices = kept[result.name]
        at = axis - len(result.shape)
        for index, tensor in enumerate(node.inputs):
            if (values := constant(tensor)) is not None and values.ndim >= -at and values.shape[at] > 1:
                node.inputs[index] = build.constant(values.take(indices, at))


def _mend_slice(node: Node, build: Builder, axis: int, indices: np.ndarray) -> None:
    starts, ends = node.inputs[1].values.copy(), node.inputs[2].values.copy()
    axes, steps, shape = parameter(node, 3), parameter(node, 4), node.inputs[0].shape
    for index, sliced in enumerate(range(len(starts)) if axes is None else axes):
        if sliced % len(shape) == axis:
            if steps is not None and steps[index] != 1:
                raise GraphfixError(f"node {node.name!r} takes the classes in steps")
            bounds = slice(starts[index], ends[index]).indices(shape[axis])[:2]
            starts[index], ends[index] = np.searchsorted(indices, bounds)
    node.inputs[1], node.inputs[2] = build.constant(starts), build.constant(ends)
