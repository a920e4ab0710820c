"""Adam, turned so that a few hundred steps go a long way."""

from collections.abc import Sequence
from concurrent.futures import Executor

import torch

from graphfix.train.bfloat16 import rough_product
from graphfix.train.student import Levels, Weights

WEIGHT_RATE = 2.5e-3
GAIN_RATE = 6e-4
BIAS_RATE = 1.5e-3
"""Each rate is about the share of a channel's spread by which one step moves it."""
STEP_RATE = 1.5e-3
"""Of the logarithm of a learned step size."""
_MOMENTUM, _MEMORY = 0.9, 0.99
_WIDEST_ROTATION = 1024
_LATEST_REFRESH = 64

State = dict[str, torch.Tensor]


class Optimizer:
    """Steps each filter's weights, gain and bias, at rates relative to its output, so that one rate suits all.

    A layer's channels are strongly correlated, and plain Adam spends its steps on their few common
    directions. So the weights' moments are kept in the eigenvectors of the gradient's covariance
    over output channels and over input channels, as in SOAP (Vyas et al., 2024).
    """

    def __init__(
        self, start: Weights, levels: Sequence[Levels], threads: Executor, weight_rate_factor: float = 1
    ) -> None:
        self._weight_rate = WEIGHT_RATE * weight_rate_factor
        self._threads = threads
        self._spreads = [level.spreads for level in levels]
        self._sizes = [_size(weights, level) for weights, level in zip(start[::2], levels, strict=False)]
        self.states: list[State] = [{} for _ in range(len(start) - len(levels))]
        """One for each layer, then one for each tensor of learned steps."""

    def forget_inputs(self, layer: int, kept: torch.Tensor) -> None:
        """So that no step counts on the weights that read the other inputs. `kept` is 1 or 0 for each."""
        state = self.states[layer]
        if "basis_2" in state:
            state["covariance_2"] *= kept * kept[:, None]
            _refresh_basis(state, 2)

    def step(self, weights: Weights, gradients: Weights, count: int, rate: float, *, keep_steps: bool) -> None:
        """In place; `count` starts at 1. With `keep_steps`, filters are only scaled, so they round as before."""

        def step_layer(layer: int) -> None:
            values, bias = weights[2 * layer : 2 * layer + 2]
            by_values, by_bias = gradients[2 * layer : 2 * layer + 2]
            size, state = self._sizes[layer], self.states[layer]
            gain = _adam(state, "gain", (by_values * values).sum((1, 2, 3), keepdim=True), count)
            if not keep_steps:
                values.addcmul_(_rotated_adam(state, by_values * size, count), size, value=-rate * self._weight_rate)
            values.mul_(1 - rate * GAIN_RATE * gain)
            bias.addcmul_(_adam(state, "bias", by_bias, count), self._spreads[layer], value=-rate * BIAS_RATE)

        # A GPU's work is queued by one thread as fast as by several.
        list((map if weights[0].is_cuda else self._threads.map)(step_layer, range(len(self._sizes))))
        for at in () if keep_steps else range(2 * len(self._sizes), len(weights)):
            weights[at].sub_(
                _adam(self.states[at - len(self._sizes)], "step", gradients[at], count), alpha=rate * STEP_RATE
            )


def _size(weights: torch.Tensor, level: Levels) -> torch.Tensor:
    """Of each filter's weights: their own, or less where they cancel out, as an edge detector's do."""
    own = weights.square().mean((1, 2, 3))
    enough = level.spreads.square() / (level.input_power * weights[0].numel() + 1e-30)
    return torch.minimum(own, enough).sqrt()[:, None, None, None]


def _adam(state: State, name: str, gradient: torch.Tensor, count: int) -> torch.Tensor:
    if f"{name}_mean" not in state:
        state[f"{name}_mean"], state[f"{name}_power"] = torch.zeros_like(gradient), torch.zeros_like(gradient)
    mean = state[f"{name}_mean"].lerp_(gradient, 1 - _MOMENTUM)
    power = state[f"{name}_power"].mul_(_MEMORY).addcmul_(gradient, gradient, value=1 - _MEMORY)
    return mean / power.sqrt().add_(1e-12).mul_((1 - _MOMENTUM**count) / (1 - _MEMORY**count) ** 0.5)


def _rotated_adam(state: State, gradient: torch.Tensor, count: int) -> torch.Tensor:
    """Works on [outputs, taps, inputs], where both rotations are plain matrix products."""
    outputs, inputs, height, width = gradient.shape
    block = gradient.permute(0, 2, 3, 1).reshape(outputs, height * width, inputs)
    if inputs == 1:  # A depthwise filter's channels are apart, but its taps are correlated.
        block = block.transpose(1, 2)
    sides = [side for side in (0, 2) if 1 < block.shape[side] <= _WIDEST_ROTATION and (side or inputs > 1)]
    for side in sides:
        if count < _LATEST_REFRESH or count % 2 or f"covariance_{side}" not in state:
            flat = block.flatten(1) if side == 0 else block.flatten(0, 1).T
            covariance = state.setdefault(f"covariance_{side}", flat.new_zeros(len(flat), len(flat)))
            covariance.mul_(0.98).add_(rough_product(flat, flat.T))
        if count in (4, 16) or count % _LATEST_REFRESH == 0 or f"basis_{side}" not in state:
            _refresh_basis(state, side)
    for side in sides:
        block = _turn(block, state[f"basis_{side}"], side)
    block = _adam(state, "weights", block, count)
    for side in sides:
        block = _turn(block, state[f"basis_{side}"].T, side)
    return block.reshape(outputs, height, width, inputs).permute(0, 3, 1, 2)


def _refresh_basis(state: State, side: int) -> None:
    covariance = state[f"covariance_{side}"]
    ridge = torch.eye(len(covariance), device=covariance.device) * 1e-6
    basis = torch.linalg.eigh(covariance / (covariance.trace() + 1e-30) + ridge).eigenvectors
    if "weights_mean" in state:
        change = state[f"basis_{side}"].T @ basis
        state["weights_mean"] = _turn(state["weights_mean"], change, side)
        state["weights_power"] = _turn(state["weights_power"], change.square(), side)
    state[f"basis_{side}"] = basis


def _turn(block: torch.Tensor, basis: torch.Tensor, side: int) -> torch.Tensor:
    return rough_product(basis.T, block.flatten(1)).view(block.shape) if side == 0 else rough_product(block, basis)
