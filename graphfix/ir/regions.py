"""Parts of a network that users name: its encoder, its decoder, and the skip connections between them."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from graphfix.errors import GraphfixError
from graphfix.ir.network import Network
from graphfix.ir.nodes import Node, Tensor, is_feature_map, kind, variables


def decoder(network: Network) -> set[str]:
    """The source nodes from the first upsampling on. All others are the encoder."""
    origins, decoded = set[str](), set[str]()
    for node in network.nodes:
        if _upsamples(network, node) or any(tensor.name in decoded for tensor in variables(node)):
            origins.add(network.provenance.origin(node))
            decoded.update(tensor.name for tensor in node.outputs)
    return origins


def _upsamples(network: Network, node: Node) -> bool:
    """Not pooled context, and not the doubling in a lowered max pool."""
    if kind(node) not in ("Resize", "ConvTranspose", "DepthToSpace"):
        return False
    before, after = node.inputs[0], node.outputs[0]
    if not (is_feature_map(before) and is_feature_map(after)) or kind(network.sole_consumer(after)) == "MaxPool":
        return False
    return 1 < before.shape[2] * before.shape[3] < after.shape[2] * after.shape[3]


def skip_connections(network: Network) -> list[Tensor]:
    """The encoder's feature maps that wait for the decoder to join them with its own."""
    inside, origin = decoder(network), network.provenance.origin
    held = {}
    for node in (node for node in network.nodes if origin(node) in inside):
        early = [t for t in variables(node) if not t.inputs or origin(t.inputs[0]) not in inside]
        if len(early) < len(variables(node)):
            held.update({tensor.name: tensor for tensor in early if is_feature_map(tensor)})
    return list(held.values())


def nodes_in(network: Network, regions: Sequence[str]) -> frozenset[str]:
    """The source nodes in any of these: "encoder", "decoder", or a name in which * is any text."""
    every = {network.provenance.origin(node) for node in network.nodes}
    named = {"decoder": decoder(network), "encoder": every - decoder(network)}
    chosen: set[str] = set()
    for region in regions:
        pattern = region.replace("[", "[[]").replace("?", "[?]")
        found = named.get(region, {name for name in every if fnmatchcase(name, pattern)})
        if not found:
            why = "the model has no upsampling" if region == "decoder" else "no node has such a name"
            raise GraphfixError(f"--region {region} is empty: {why}")
        chosen |= found
    return frozenset(chosen)
