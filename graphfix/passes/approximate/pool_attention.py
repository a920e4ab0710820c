"""Leaves attention to the CPU, with a quarter of its keys."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from graphfix.ir.affine_views import View
from graphfix.ir.attention import attention_product, surrounding_feature_maps
from graphfix.ir.attention_heads import Heads, heads_of
from graphfix.ir.builder import Builder
from graphfix.ir.convolution import Convolution
from graphfix.ir.network import upstream
from graphfix.ir.nodes import Tensor, is_feature_map, variables
from graphfix.ir.pattern import Declined
from graphfix.passes.approximate.attention.blurs import sharpened
from graphfix.passes.base import Context, Fidelity, Pass

_SIDE = 2


@dataclass(frozen=True)
class PoolAttention(Pass):
    """Average the keys and values of softmax(q.k) v over each 2x2 pixels, for a quarter of the work. Outputs change.

    The pools go to the NPU, and the attention stays on the CPU. Each window must hold whole squares of pixels.
    A fitted 1x1 Conv then mixes the result with the values and their 3x3 blur, which halves the error.
    With another `mode` than "pooled", only those that `sites` sets to that are changed.
    """

    name = "pool-attention"
    fidelity = Fidelity.APPROXIMATE
    is_coarse = True
    mode: str = "pooled"
    sites: Mapping[str, str] = field(default_factory=dict)

    def apply(self, context: Context) -> None:
        network = context.network
        for node in list(network.live_nodes()):
            found = attention_product(network, node)
            if found is None or self.sites.get(network.provenance.origin(node), self.mode) != "pooled":
                continue
            with context.editing(node) as build:
                product = found[0].outputs[0]
                if (heads := heads_of(product)) is None:
                    raise Declined("it is not two MatMuls of moved feature maps")
                pooled = _pooled(build, heads, product)
                if (attention := surrounding_feature_maps(network, *found)) is None:
                    network.replace(product, pooled)
                    continue
                for step in upstream([attention.result], frozenset([product.name])):
                    (pooled,) = build.like(
                        step, *(pooled if each is variables(step)[0] else each for each in step.inputs)
                    )
                network.replace(attention.result, sharpened(build, network, attention, context.samples, pooled))


def _pooled(build: Builder, heads: Heads, product: Tensor) -> Tensor:
    (query,), (key, value) = _narrowed(build, [heads.query]), _narrowed(build, [heads.key, heads.value])
    squares = _squares(key, value)
    roots = {each.root.name: each.root for each in (key, value)}
    window = {"kernel_shape": [_SIDE] * 2, "strides": [_SIDE] * 2}
    pools = {name: build.op("AveragePool", root, **window) for name, root in roots.items()}

    def taken(view: View, root: Tensor, places: np.ndarray) -> Tensor:
        return build.affine(_gathered(build, root, places), view.scale, float(view.offset))

    def pooled(view: View) -> tuple[Tensor, np.ndarray]:
        firsts = np.take_along_axis(view.places, squares[:, :, :1], 1)
        image, channel, y, x = np.unravel_index(firsts, view.root.shape)
        pool = pools[view.root.name]
        return pool, np.ravel_multi_index((image, channel, y // _SIDE, x // _SIDE), pool.shape)

    pool, places = pooled(key)
    queries, keys = taken(query, query.root, query.places), taken(key, pool, places.swapaxes(1, 2))
    logits = build.affine(build.op("MatMul", queries, keys), heads.scale)
    if heads.bias is not None:
        by_square = np.take_along_axis(heads.bias, squares.reshape(len(squares), 1, -1), 2)
        bias = np.logaddexp.reduce(by_square.reshape(*heads.bias.shape[:2], -1, _SIDE**2), 3)
        logits = build.op("Add", logits, bias.astype(np.float32))
    mixed = build.op("MatMul", build.op("Softmax", logits, axis=-1), taken(value, *pooled(value)))
    return _gathered(build, build.affine(mixed, heads.gain), np.argsort(heads.written, None).reshape(product.shape))


def _narrowed(build: Builder, views: list[View]) -> list[View]:
    """On a map of only their own channels, since the CPU is slow to read the NPU's outputs."""
    root = views[0].root
    if any(each.root is not root for each in views) or not is_feature_map(root):
        return views
    places = [np.unravel_index(each.places, root.shape) for each in views]
    if len(used := np.unique(np.concatenate([each[1].ravel() for each in places]))) == root.shape[1]:
        return views
    narrow = Convolution.selecting(used, root.shape[1]).apply(build, root)
    moved = (np.ravel_multi_index((n, np.searchsorted(used, c), y, x), narrow.shape) for n, c, y, x in places)
    return [replace(view, root=narrow, places=each) for view, each in zip(views, moved, strict=True)]


def _gathered(build: Builder, source: Tensor, places: np.ndarray) -> Tensor:
    return build.op("Gather", build.op("Reshape", source, [-1]), np.ascontiguousarray(places, np.int32), axis=0)


def _squares(key: View, value: View) -> np.ndarray:
    """[heads, squares, 4]: the tokens of each."""
    pixels = []
    for view in (key, value):
        if not is_feature_map(view.root) or list(view.root.shape[2:]) != list(key.root.shape[2:]):
            raise Declined("its keys and values do not come from feature maps of one size")
        channel, pixel = np.divmod(view.places, view.root.shape[2] * view.root.shape[3])
        if (channel != channel[:, :1]).any() or (pixel != pixel[:, :, :1]).any():
            raise Declined("its tokens are not pixels")
        pixels.append(pixel[:, :, 0])
    y, x = np.divmod(pixels[0], width := key.root.shape[3])
    square = y // _SIDE * width + x // _SIDE
    order = np.lexsort((pixels[0], square))
    if np.array_equal(pixels[0], pixels[1]) and order.shape[1] % _SIDE**2 == 0:
        squares = order.reshape(len(order), -1, _SIDE**2)
        own, places = (np.take_along_axis(each, order, 1).reshape(squares.shape) for each in (square, pixels[0]))
        if (own == own[..., :1]).all() and np.diff(places).all():
            return squares
    raise Declined("its windows do not hold whole squares of 2x2 pixels")
