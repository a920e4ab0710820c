"""For chips that take windows of any size, but only TFLite's two paddings."""

from dataclasses import dataclass, replace

import numpy as np

from graphfix.ir.builder import Builder
from graphfix.ir.convolution import Convolution, crop, repeat_edges
from graphfix.ir.nodes import Tensor, is_feature_map
from graphfix.ir.pattern import Match, op
from graphfix.ir.windows import NO_PADS, Window
from graphfix.passes.base import Fidelity, Rewrite


@dataclass(frozen=True)
class UnpadMaxPool(Rewrite):
    """Replace a max pool's padding with repeated edges, which never change a maximum."""

    name = "unpad-max-pool"
    fidelity = Fidelity.EXACT
    pattern = op(("MaxPool", "GlobalMaxPool"), "x")
    only_where_unsupported = True

    def rewrite(self, match: Match, build: Builder) -> Tensor | None:
        if not is_feature_map(match["x"]) or len(match.node.outputs) > 1:
            match.decline("it is not a 2-D pool of float values without indices")
        window = Window.of(match.node)
        if window.dilations != (1, 1):
            match.decline("it is dilated")
        if match.node.op == "MaxPool" and window.pads == NO_PADS:
            return None
        image = repeat_edges(build, match["x"], window.tight_pads)
        return build.op("MaxPool", image, kernel_shape=window.kernel, strides=window.strides)


@dataclass(frozen=True)
class UnpadDeconv(Rewrite):
    """Replace a padded, grouped or dilated ConvTranspose with a dense one and a crop, and DepthToSpace with one too."""

    name = "unpad-deconv"
    fidelity = Fidelity.EXACT
    pattern = op(("ConvTranspose", "DepthToSpace"), "x")
    only_where_unsupported = True

    def rewrite(self, match: Match, build: Builder) -> Tensor | None:
        image, attributes = match["x"], match.node.attrs
        if match.node.op == "DepthToSpace":
            if not is_feature_map(image) or (attributes["blocksize"], attributes.get("mode", "DCR")) != (2, "DCR"):
                match.decline("it does not move blocks of 2 in DCR order")
            copies = np.eye(image.shape[1], dtype=np.float32).reshape(2, 2, -1, image.shape[1]).transpose(2, 3, 0, 1)
            return Convolution(copies, strides=(2, 2), transposed=True).apply(build, image)
        deconv = Convolution.of(match.node)
        if deconv is None:
            match.decline("it is not a 2-D float deconvolution with constant weights")
        if (deconv.pads, deconv.group, deconv.dilations) == (NO_PADS, 1, (1, 1)):
            return None
        deconv = deconv.undilated().regrouped()
        # Zeros make the kernel reach the output padding, and cover its own stride.
        more = [max(-deconv.pads[2 + axis], deconv.strides[axis] - deconv.kernel[axis], 0) for axis in (0, 1)]
        weights = np.pad(deconv.weights, ((0, 0), (0, 0), (0, more[0]), (0, more[1])))
        top, left, bottom, right = deconv.pads
        whole = replace(deconv, weights=weights, pads=NO_PADS).apply(build, image)
        return crop(build, whole, [top, left, bottom + more[0], right + more[1]])
