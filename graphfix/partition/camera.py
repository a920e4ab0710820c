"""Lets an NPU stage take the two planes of an NV12 frame as they are, in one buffer."""

from dataclasses import dataclass

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from graphfix.data.colours import Colours
from graphfix.data.inputs import InputSpec, image_tensor
from graphfix.data.preprocess import Preprocess
from graphfix.errors import GraphfixError
from graphfix.ir.builder import Builder
from graphfix.ir.convolution import Convolution
from graphfix.ir.lines import with_size
from graphfix.ir.network import Network, Provenance, upstream
from graphfix.ir.nodes import Tensor
from graphfix.ir.quant_params import QuantParams
from graphfix.ir.stage import Stage
from graphfix.ir.windows import TO_NCHW, TO_NHWC
from graphfix.quantize.stage import NewParams

FOLD = 16
"""So many bytes are the channels of one pixel, which fills the NPU's lanes. Two rows of a plane lie side by side."""
_BYTES = QuantParams(1, 0)
_STEEP = 512.0


@dataclass(frozen=True)
class Nv12Input:
    """A port holds signed bytes, so the NPU sees a sample of 128 or more as 256 less."""

    image: InputSpec
    preprocess: Preprocess
    colours: Colours

    def __post_init__(self) -> None:
        width, height = self.image.size
        if self.image.channels != 3 or width % FOLD or height % 4:
            raise GraphfixError(
                f"--camera nv12 needs 3 channels, and a height and a width that are multiples of 4 and "
                f"{FOLD}, not {self.image.describe()}; --input-shape can give it another size"
            )

    @property
    def name(self) -> str:
        return f"{self.image.name}/nv12"

    def _variable(self) -> Tensor:
        width, height = self.image.size
        return gs.Variable(self.name, np.float32, [1, height * 3 // 4, 2 * width // FOLD, FOLD])

    def _to_input(self) -> np.ndarray:
        """The affine map from Y, U and V to the model's input, as a 4x4 matrix."""
        corners = np.array([[0, 0, 0], *(255 * np.eye(3))], np.uint8)[:, None].repeat(2, 1)
        values = image_tensor(corners, InputSpec("", (1, 4, 2, 3), self.image.dtype), self.preprocess)[0, :, 0]
        values = values.astype(float)
        from_rgb = np.eye(4)
        from_rgb[:3] = np.column_stack([(values[1:] - values[0]).T / 255, values[0]])
        return from_rgb @ self.colours.to_rgb

    def cpu_stage(self, provenance: Provenance) -> Stage:
        """Makes the frame from the model's own input, for a simulation and for a caller who has tensors."""
        width, matrix = self.image.size[0], np.linalg.inv(self._to_input()).astype(np.float32)
        build = Builder(Network(gs.Graph(), provenance), gs.Node("Identity", self.name))
        image = source = gs.Variable(self.image.name, np.dtype(self.image.dtype), list(self.image.shape))
        image = build.op("Cast", image, to=onnx.TensorProto.FLOAT)
        image = build.op("Transpose", image, perm=TO_NCHW) if self.image.layout == "NHWC" else image
        luma = Convolution(matrix[:1, :3, None, None], matrix[:1, 3]).apply(build, image)
        means = np.tile(matrix[1:3, :3, None, None] / 4, (2, 2))
        chroma = build.op("Transpose", Convolution(means, matrix[1:3, 3], (2, 2)).apply(build, image), perm=TO_NHWC)
        planes = [build.op("Reshape", each, [1, -1, 2 * width // FOLD, FOLD]) for each in (luma, chroma)]
        samples = build.op("Floor", build.op("Add", build.op("Clip", build.concat(planes, 1), 0.0, 255.0), 0.5))
        signed = build.op("Sub", samples, build.op("Mul", build.op("Floor", build.op("Div", samples, 128.0)), 256.0))
        signed.name = self.name
        return Stage("nv12", "cpu", Network(gs.Graph(upstream([signed]), [source], [signed]), provenance))

    def add_conversion(self, network: Network, port: str, is_nhwc: bool, units: QuantParams) -> NewParams:
        """In place of the stage's input `port`, whose values are the model's input dequantized by `units`."""
        (width, height), planes, old = self.image.size, self._variable(), network.tensors()[port]
        build = Builder(network, old.outputs[0])
        luma, chroma = build.split(build.op("Transpose", planes, perm=TO_NCHW), 2, [height // 2, height // 4])
        chroma = with_size(build, chroma, height // 2, width // FOLD)
        signed = build.concat([luma, build.concat([chroma, chroma], 3)], 1)
        # Beside each byte, a second that saturates by its sign. Their sum is the sample less about 128.
        copies = np.eye(2 * FOLD, dtype=np.float32)[:, :, None, None]
        bias = np.repeat(np.array([0, -_STEEP / 2], np.float32), 2 * FOLD)
        halves = Convolution(np.concatenate([copies, -_STEEP * copies]), bias).apply(build, signed)
        colours = self._colour_layer(units).apply(build, halves)
        result = build.op("Reshape", build.op("Transpose", colours, perm=TO_NHWC), [1, height, width, 3])
        result = result if is_nhwc else build.op("Transpose", result, perm=TO_NCHW)
        made = [planes, *(tensor for node in upstream([result]) for tensor in node.outputs)]
        of_bytes = {planes.name, *(tensor.name for node in upstream([halves]) for tensor in node.outputs)}
        result.inputs[0].outputs = [old]
        network.graph.inputs = [planes if tensor is old else tensor for tensor in network.inputs]
        network.tidy()
        return {tensor.name: _BYTES if tensor.name in of_bytes else port for tensor in made if tensor is not result}

    def _colour_layer(self, units: QuantParams) -> Convolution:
        """The sum is 128 less than a sample below 128, and 129 less than any other. Grey's chroma comes out exactly."""
        matrix, pixels = self._to_input()[:3], np.arange(FOLD)
        weights = np.zeros((FOLD, 3, 2 * FOLD))
        for column, places in zip(matrix.T, (pixels, FOLD + pixels // 2 * 2, FOLD + pixels // 2 * 2 + 1), strict=False):
            weights[pixels, :, places] = column
        bias = np.tile(matrix @ (128.5, 129, 129, 1) - units.zero_point, FOLD)
        weights = np.tile(weights.reshape(3 * FOLD, -1), 2)[:, :, None, None]
        return Convolution((units.scale * weights).astype(np.float32), (units.scale * bias).astype(np.float32))
