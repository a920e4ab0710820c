"""Shows a compressed classifier the classes that its samples lack.

What the frozen first layers make of a sample is moved, along the teacher's gradient, until the teacher sees a random
class in it. Both networks go on from there.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch.nn import functional

from graphfix.data.inputs import Feeds
from graphfix.ir.convolution import Convolution
from graphfix.ir.network import Network, downstream, upstream
from graphfix.ir.nodes import Tensor, element_count, is_feature_map, variables
from graphfix.train import bfloat16
from graphfix.train.module import GraphModule, Values, takes_any_batch
from graphfix.train.operators import operator_for
from graphfix.train.teacher import Teacher, as_batch

_STEPS = 4
_STEP_SIZE = 0.27
"""As a share of the map's spread."""
_POWER = 0.8
"""The gradient is multiplied by this power of the channels' covariance, so that they vary together as real ones do."""


class Steering:
    def __init__(self, later: Network, maps: torch.Tensor, *, gives_logits: bool) -> None:
        """`later` is the teacher from the steered map on, with the classes first. `maps` are samples of that map."""
        self.start, self._classes, self._gives_logits = later.inputs[0].name, later.outputs[0].name, gives_logits
        self._later, self._count = _BodyAndHead(later, maps.device), element_count(later.outputs[0])
        pixels = maps.movedim(2, 0).flatten(1)
        variances, axes = torch.linalg.eigh(torch.atleast_2d(pixels.cov(correction=0)))
        shares = (variances / (variances.max() + 1e-30)).clamp(min=0)
        self._mix = ((axes * shares**_POWER) @ axes.T)[:, :, None, None]
        self._step_size = _STEP_SIZE * float(variances.mean().sqrt())
        self._bounds = float(pixels.min()), float(pixels.max())

    @classmethod
    def of(
        cls,
        teacher: Network,
        frozen: Sequence[str],
        names: Sequence[str],
        samples: Sequence[Feeds],
        device: torch.device,
        *,
        gives_logits: bool,
    ) -> Steering | None:
        """`frozen` are the frozen layers' outputs, and `names` all that training needs of the teacher, classes first.

        None unless those follow from one frozen map alone, by operators that torch has.
        """
        tensors = teacher.tensors()
        start, wanted = _common_source([tensors[name] for name in frozen]), [tensors[name] for name in names]
        if start is None:
            return None
        later = teacher.extract(upstream(wanted, frozenset({start.name})), wanted)
        if len(later.inputs) > 1 or not all(map(operator_for, later.nodes)):
            return None
        maps = Teacher(teacher, [start.name], device).run(as_batch(samples, device))[start.name]
        return cls(later, maps, gives_logits=gives_logits)

    def steered(self, maps: torch.Tensor, rng: np.random.Generator) -> Values:
        """The teacher's values, once each of these samples of `start` has moved to a class of its own."""
        classes = rng.integers(self._count, size=len(maps))
        for _ in range(_STEPS):
            maps = maps.detach().requires_grad_()
            scores = self._later.run({self.start: maps})[self._classes].flatten(1)
            logs = scores.log_softmax(1) if self._gives_logits else scores.clamp(min=1e-30).log()
            (gradient,) = torch.autograd.grad(logs[range(len(maps)), classes].sum(), maps)
            step = _blurred(functional.conv2d(gradient.flatten(0, 1), self._mix)).view_as(maps)
            step /= step.square().mean((1, 2, 3, 4), keepdim=True).sqrt() + 1e-30
            maps = maps.detach().add(step, alpha=self._step_size).clamp_(*self._bounds)
        return self._later.run({self.start: maps})


class _BodyAndHead:
    """A network in torch. Its convolutions run apart from its head, as one batch, which allows bfloat16."""

    def __init__(self, network: Network, device: torch.device) -> None:
        in_head = set(downstream(node for node in network.nodes if not takes_any_batch(node)))
        self._body = GraphModule(network.extract([n for n in network.nodes if n.name not in in_head])).to(device)
        self._head = GraphModule(network.extract([n for n in network.nodes if n.name in in_head])).to(device)
        self._in_bfloat16 = bfloat16.is_faster_on(device)
        for node in filter(Convolution.of, self._body.network.nodes) if self._in_bfloat16 else ():
            weights = self._body.constant(node.inputs[1].name)
            weights.data = weights.to(torch.bfloat16, memory_format=torch.channels_last)

    def run(self, batch: Values) -> Values:
        with torch.autocast("cpu", torch.bfloat16, self._in_bfloat16):
            values = batch | {name: x.float() for name, x in self._body.evaluate_batch(batch).items()}
        return values | self._head.evaluate_batch(values)


def _blurred(maps: torch.Tensor) -> torch.Tensor:
    """A strided layer's gradient is a chequerboard, which no real map is."""
    return functional.avg_pool2d(functional.avg_pool2d(maps, 2, 1, 1), 2, 1)


def _common_source(tensors: Sequence[Tensor]) -> Tensor | None:
    """The last computed feature map from which alone these follow."""
    needed = {tensor.name: tensor for tensor in tensors}
    for node in reversed(upstream(tensors)):
        if list(needed) == [node.outputs[0].name] and is_feature_map(node.outputs[0]):
            return node.outputs[0]
        for tensor in node.outputs:
            needed.pop(tensor.name, None)
        needed |= {tensor.name: tensor for tensor in variables(node)}
    return None
