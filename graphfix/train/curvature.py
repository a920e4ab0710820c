"""What it costs a convolution to lose input channels, and how it best makes up for them.

This is Optimal Brain Surgeon (Hassibi and Stork, 1993), on a Kronecker product that approximates the Fisher
information. Both factors come from the gradients that training computes anyway, so they weigh what the loss weighs.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch.nn import functional

from graphfix.train.optimizer import State

_MEMORY = 0.993
_RIDGE = 0.07


def fresh_state(weights: torch.Tensor, groups: int) -> State:
    width = weights.shape[1]
    return {
        "inputs": weights.new_zeros(groups, width + 1, width + 1),
        "effects": weights.new_zeros(groups, width, width),
        "kept": weights.new_ones(groups, width),
    }


@dataclass(frozen=True)
class Curvature:
    """Of one convolution. For each group of filters, `state` holds these.

    inputs: the products of the input channels and a constant, each pixel weighted by its gradient.
    effects: the products of the loss's gradients by the input channels.
    kept: 1 for each input channel that the filters still read, or else 0.
    """

    state: State

    def observe(self, weights: torch.Tensor, by_weights: torch.Tensor, by_bias: torch.Tensor) -> None:
        rows = self._rows(by_weights)
        constant = by_bias.repeat_interleave(weights[0, 0].numel()).view(len(rows), -1, 1)
        effects, rows = self._rows(weights).mT @ rows, torch.cat([rows, constant], 2)
        # Not in bfloat16: a pooled channel varies by less than its rounding, and would seem free to lose.
        self.state["inputs"].baddbmm_(rows.mT, rows, beta=_MEMORY)
        self.state["effects"].baddbmm_(effects, effects.mT, beta=_MEMORY)

    def mask(self, weights: torch.Tensor) -> None:
        """Zeroes those that read a removed channel."""
        kept = self.state["kept"]
        weights.unflatten(0, (len(kept), -1)).mul_(kept[:, None, :, None, None])

    def factors(self) -> tuple[np.ndarray, np.ndarray]:
        """H and P, over all input channels: to lose the set S adds trace(H[S, S] / P[S, S]) to the loss."""
        power = self.state["inputs"][:, :-1, :-1].diagonal(0, 1, 2).sum(1).double()
        effects = self.state["effects"].double() / (power[:, None, None] + 1e-30)
        precision = torch.linalg.inv(self._damped())[:, :-1, :-1]
        return torch.block_diag(*effects).cpu().numpy(), torch.block_diag(*precision).cpu().numpy()

    def remove(self, is_gone: np.ndarray, versions: list[tuple[torch.Tensor, torch.Tensor]]) -> None:
        """In each version of the weights and bias, the other channels take over what they can predict of these."""
        state = self.state
        kept = state["kept"] * state["kept"].new_tensor(~is_gone).view_as(state["kept"])
        stays, inputs = functional.pad(kept, (0, 1), value=1), self._damped()
        among_kept = inputs * stays[:, None] * stays[:, :, None] + torch.diag_embed(1 - stays)
        # Row i predicts channel i from those that stay, and from the constant.
        predictions = torch.linalg.solve(among_kept, inputs * stays[:, :, None]).mT[:, :-1].float()
        for weights, bias in versions:
            rows = (self._rows(weights) @ predictions).view(len(weights), *weights.shape[2:], -1)
            weights.copy_(rows[..., :-1].permute(0, 3, 1, 2))
            bias.add_(rows[..., -1].sum((1, 2)))
        state["effects"] = predictions[:, :, :-1].mT @ state["effects"] @ predictions[:, :, :-1]
        state["inputs"], state["kept"] = state["inputs"] * stays[:, None] * stays[:, :, None], kept

    def _rows(self, weights: torch.Tensor) -> torch.Tensor:
        """As [groups, filters times taps, inputs]."""
        return weights.permute(0, 2, 3, 1).reshape(len(self.state["kept"]), -1, weights.shape[1])

    def _damped(self) -> torch.Tensor:
        """A channel that hardly varied here may vary on other images, so it must not predict much."""
        inputs = self.state["inputs"].double()
        powers = inputs.diagonal(0, 1, 2)
        spreads = (powers - inputs[:, -1].square() / (powers[:, -1:] + 1e-30)).clamp(min=0)
        ridge = _RIDGE * (spreads + 0.05 * spreads.mean(1, keepdim=True)) + 1e-5 * powers + 1e-30
        return inputs + torch.diag_embed(ridge)
