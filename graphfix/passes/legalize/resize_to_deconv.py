"""Writes nearest upsampling as a deconvolution."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from graphfix.ir.builder import Builder
from graphfix.ir.convolution import Convolution, crop, repeat_pixels
from graphfix.ir.gates import before_spreading
from graphfix.ir.nodes import Tensor, is_feature_map, kind
from graphfix.ir.pattern import Match, op
from graphfix.ir.resizes import repeats_pixels
from graphfix.passes.base import Context, Fidelity, Rewrite

_DOUBLINGS = (1, 2, 3, 4, 5)


@dataclass(frozen=True)
class ResizeToDeconv(Rewrite):
    """Replace nearest upsampling by 2, 4, 8... with one 2x2 ConvTranspose for each doubling.

    With `mode="keep"`, doublings stay Resize nodes, and only larger factors are split into them.
    `sites` gives single resizes the other mode. `keep_supported` leaves alone any that the target runs.
    """

    name = "resize-to-deconv"
    fidelity = Fidelity.EXACT
    pattern = op("Resize", "x")
    mode: Literal["deconv", "keep"] = "deconv"
    sites: Mapping[str, str] = field(default_factory=dict)
    keep_supported: bool = False

    @property
    def only_where_unsupported(self) -> bool:  # type: ignore[override]
        return self.keep_supported

    def apply(self, context: Context) -> None:
        network = context.network
        found = [network.provenance.origin(node) for node in network.nodes if kind(node) == "Resize"]
        # Linear attention doubles hundreds of channels, whose deconvolutions would outweigh a small model.
        gated = {network.provenance.origin(node): "keep" for node in network.nodes if kind(node) == "Sigmoid"}
        Rewrite.apply(replace(self, sites={**gated, **self.sites}), context)
        context.check_sites(self.sites, found)

    def rewrite(self, match: Match, build: Builder) -> Tensor | None:
        node, image = match.node, match["x"]
        if node.attrs.get("mode", "nearest") != "nearest" or not is_feature_map(image):
            return None
        doublings = next((count for count in _DOUBLINGS if repeats_pixels(node, 2**count)), None)
        if doublings is None:
            match.decline("it does not repeat each pixel 2, 4, 8, 16 or 32 times on both axes")
        height, width = node.outputs[0].shape[2:]
        keeps = self.sites.get(match.network.provenance.origin(node), self.mode) == "keep"
        # A doubling that a max pool halves again is half of a stride-1 pool, and is cheaper as it is.
        stays = keeps or kind(match.network.sole_consumer(node.outputs[0])) == "MaxPool"
        stays = stays or list(before_spreading(node.outputs[0]).shape[2:]) == [1, 1]  # So is the spreading of a pixel.
        if doublings == 1 and stays and height % 2 == width % 2:
            return None
        for _ in range(doublings):
            if keeps:
                image = repeat_pixels(build, image, (2 * image.shape[2], 2 * image.shape[3]))
            else:
                copies = np.eye(image.shape[1], dtype=np.float32)[:, :, None, None] * np.ones((2, 2), np.float32)
                image = Convolution(copies, strides=(2, 2), transposed=True).apply(build, image)
        return crop(build, image, [0, 0, image.shape[2] - height, image.shape[3] - width])
