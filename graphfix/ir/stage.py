"""One of the parts that a network is cut into, which run one after another."""

from dataclasses import dataclass
from typing import Literal

from graphfix.ir.elementwise import ELEMENTWISE
from graphfix.ir.network import Network
from graphfix.ir.nodes import CONVOLUTIONS, Node, constant, kind, variables
from graphfix.ir.windows import explicit_pads

Device = Literal["npu", "cpu"]
IMAGE_BY_IMAGE = (
    *(*CONVOLUTIONS, "MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool", "BatchNormalization", "Resize"),
    *("Concat", "Split", "Reshape", "Transpose", "DepthToSpace", "Identity"),
)


@dataclass(frozen=True)
class Stage:
    name: str
    """The stem of its files: npu, npu_1..., cpu_1..., and head for a last CPU stage."""
    device: Device
    """Here "npu" stands for any accelerator."""
    network: Network


def treats_images_apart(node: Node) -> bool:
    """Whether each image of its results comes from the same image of its inputs, and by the same constants."""
    batches = {tensor.shape[0] for tensor in [*variables(node), *node.outputs] if tensor.name}
    if batches == {1}:
        return True
    if len(batches) > 1 or (node.op == "Transpose" and node.attrs.get("perm", [1])[0]):
        return False
    if node.op in ELEMENTWISE:
        return all(values.shape[:-3] in ((), (1,)) for values in map(constant, node.inputs) if values is not None)
    return kind(node) in IMAGE_BY_IMAGE or (
        kind(node) == "Pad" and (s := explicit_pads(node)) is not None and not s[:, 0].any()
    )


def runs_of(stage: Network) -> int:
    """How often an NPU, which takes one image at a time, runs this stage for a frame."""
    batches = {tensor.shape[0] for tensor in [*stage.inputs, *stage.outputs] if len(tensor.shape or ()) == 4}
    return batches.pop() if len(batches) == 1 else 1
