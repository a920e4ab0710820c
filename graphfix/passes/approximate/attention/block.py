"""An attention block whose queries, keys and values are channels of feature maps, as linear attention needs."""

from dataclasses import dataclass

import numpy as np

from graphfix.ir.attention import attention_product, channels_at, has_pixels_of, surrounding_feature_maps
from graphfix.ir.attention_heads import heads_of
from graphfix.ir.network import Network
from graphfix.ir.nodes import Node, Tensor


@dataclass(frozen=True)
class Block:
    maps: list[Tensor]
    """All that it reads. Channels are numbered as in their Concat."""
    matched: np.ndarray
    """The channels of the queries and the keys."""
    heads: np.ndarray
    """[heads, channels] of the values. The windows of a head count as one."""
    result: Tensor

    @property
    def size(self) -> tuple[int, int]:
        return self.result.shape[2], self.result.shape[3]

    @property
    def values(self) -> np.ndarray:
        return np.sort(self.heads, axis=None)

    @property
    def channel_count(self) -> int:
        return sum(each.shape[1] for each in self.maps)


def blocks_in(network: Network) -> dict[str, Block]:
    """By the name of each one's site. Copies of one source node would share it, so those are left out."""
    found = [(node, product) for node in network.nodes if (product := attention_product(network, node))]
    names = [network.provenance.origin(node) for node, _ in found]
    blocks = (_block(network, *product) for _, product in found)
    return {name: block for name, block in zip(names, blocks, strict=True) if block and names.count(name) == 1}


def _block(network: Network, product: Node, values: Tensor) -> Block | None:
    attention, heads = surrounding_feature_maps(network, product, values), heads_of(product.outputs[0])
    if attention is None or heads is None:
        return None
    views = heads.query, heads.key, heads.value
    maps = list({view.root.name: view.root for view in views}.values())
    if not all(has_pixels_of(each, attention.result) for each in maps):
        return None
    firsts = dict(zip((each.name for each in maps), np.cumsum([0, *(each.shape[1] for each in maps)]), strict=False))
    query, key, value = (firsts[view.root.name] + channels_at(view.root, view.places) for view in views)
    by_head = np.unique(value[:, 0], axis=0)
    if (value != value[:, :1]).any() or len(np.unique(by_head)) < by_head.size:
        return None
    return Block(maps, np.union1d(query, key), by_head, attention.result)
