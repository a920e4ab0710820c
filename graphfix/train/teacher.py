"""Runs the network whose values the student learns."""

from collections.abc import Sequence

import numpy as np
import torch

from graphfix.data.inputs import Feeds
from graphfix.ir.network import Network, upstream
from graphfix.ir.runtime import Session
from graphfix.train.module import GraphModule, Values
from graphfix.train.operators import operator_for


class Teacher:
    """It runs on the GPU if there is one and torch has all its operators. Otherwise onnxruntime is faster."""

    def __init__(self, network: Network, names: Sequence[str], device: torch.device) -> None:
        wanted = list(map(network.tensors().__getitem__, dict.fromkeys(names)))
        part, self._device = network.extract(upstream(wanted), wanted), device
        self._runner: GraphModule | Session
        if device.type != "cpu" and all(map(operator_for, part.nodes)):
            self._runner = GraphModule(part).to(device)
        else:
            self._runner = Session.using_up(part)

    @torch.no_grad()
    def run(self, batch: Values) -> Values:
        """Tensors in and out have one more axis, first, for the samples."""
        if isinstance(self._runner, GraphModule):
            return self._runner.evaluate_batch(batch)
        arrays = {name: values.cpu().numpy() for name, values in batch.items()}
        count = len(next(iter(arrays.values())))
        runs = [self._runner.run({name: each[at] for name, each in arrays.items()}) for at in range(count)]
        return as_batch(runs, self._device)


def as_batch(samples: Sequence[Feeds], device: torch.device) -> Values:
    return {
        name: torch.as_tensor(first[None] if len(samples) == 1 else np.stack([s[name] for s in samples]), device=device)
        for name, first in samples[0].items()
    }
