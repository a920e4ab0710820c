"""Trains the gates of linear attention."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx_graphsurgeon as gs

from graphfix.data.inputs import Feeds
from graphfix.fitting.descent import SHARDS, descend
from graphfix.ir.builder import Builder
from graphfix.ir.network import Network
from graphfix.passes.approximate.attention.in_cells import InCells, to_cells
from graphfix.passes.approximate.attention.linear import Design

_STEPS, _PIXELS_A_STEP, _MOST_IMAGES, _RATE = 2400, 3200, 8, 0.015


@dataclass(frozen=True)
class Lesson:
    """Of one image. Arrays are [channels, pixels], and all but the weights vary by about 1, around 0."""

    matched: np.ndarray
    values: np.ndarray
    blurs: np.ndarray
    """What the blurs alone make of the target."""
    target: np.ndarray
    weights: np.ndarray


def trained(network: Network, design: Design, lessons: Sequence[Lesson], sizes: np.ndarray, effort: float) -> Feeds:
    """The design's parameters. An error in each channel of the target counts by its size."""
    stacks = {name: [getattr(each, name) for each in lessons] for name in vars(lessons[0])}
    examples = {name: to_cells(np.reshape(x, (len(x), -1, *design.size)), design) for name, x in stacks.items()}
    examples["weights"] = np.sqrt(examples["weights"] / (examples["weights"].mean() + 1e-30))
    images = int(np.clip(_PIXELS_A_STEP // SHARDS // np.prod(design.size), 1, _MOST_IMAGES))
    start = design.first_parameters(len(lessons[0].matched))
    shares = {"of blurs": 0.7, "of attention": 0.3, "constant": 0.0}
    mixing = {name: np.full(len(sizes), share, np.float32) for name, share in shares.items()}
    shapes = {name: [images, *x.shape[1:]] for name, x in examples.items()} | {name: [len(sizes)] for name in mixing}
    given = {name: gs.Variable(name, np.float32, shape) for name, shape in shapes.items()}

    provenance = network.provenance.aside()
    build = Builder(Network(gs.Graph(), provenance), gs.Node("Identity", "training"))
    op, attended = build.op, InCells(build, design, start).attend(given["matched"], given["values"])
    mixed = op("Add", op("Mul", given["blurs"], given["of blurs"]), op("Mul", attended, given["of attention"]))
    errors = op("Sub", op("Add", mixed, given["constant"]), given["target"])
    errors = op("Mul", errors, op("Mul", given["weights"], sizes / sizes.mean()))
    found = descend(provenance, errors, start | mixing, examples, round(_STEPS * effort), _RATE)
    return {name: found[name] for name in start}
