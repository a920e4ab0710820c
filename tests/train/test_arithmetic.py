"""The shortcuts that training takes, against the plain computation."""

import numpy as np
import pytest
from support.training import quantized_stages, residual_net, smooth_samples

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.torch

from torch.nn import functional  # noqa: E402

from graphfix.train import bfloat16  # noqa: E402
from graphfix.train.curvature import Curvature, fresh_state  # noqa: E402
from graphfix.train.student import Student  # noqa: E402


def random(seed, *shapes):
    generator = torch.Generator().manual_seed(seed)
    return [torch.randn(shape, generator=generator) for shape in shapes]


@pytest.mark.parametrize("is_integer", [False, True])
def test_gradients_in_bfloat16_are_close_to_those_in_float32(monkeypatch, is_integer):
    monkeypatch.setattr(bfloat16, "is_faster_on", lambda device: True)
    model = residual_net()
    samples = smooth_samples(model, 4)
    _, stages, integer = quantized_stages(model, samples)
    student, found = Student(stages, integer if is_integer else {}, torch.device("cpu")), []
    for quick in (False, True):
        student.load(student.starting_weights(), rounded=False, quick=quick)
        output = student.run(samples[0])[model.graph.output[0].name]
        assert output.dtype == torch.float32
        found.append(torch.cat([each.flatten() for each in student.gradients(output.square().sum())]))
    assert 0 < (found[1] - found[0]).norm() < 0.05 * found[0].norm()


@pytest.mark.parametrize("groups", [1, 2])
def test_a_channel_that_another_predicts_is_the_cheapest_and_is_made_up_for(groups):
    weights, bias = (x.requires_grad_() for x in random(0, (12, 6, 3, 3), (12,)))
    curvature = Curvature(fresh_state(weights.detach(), groups))

    def inputs(seed):
        (x,) = random(seed, (1, 6 * groups, 8, 8))
        x[:, 1] = 2 * x[:, 4] + 1
        return x

    for seed in range(1, 100):
        y = functional.conv2d(inputs(seed), weights, bias, groups=groups)
        curvature.observe(weights.detach(), *torch.autograd.grad(y, (weights, bias), random(-seed, y.shape)))
    effects, precision = curvature.factors()
    assert np.argmin(effects.diagonal() / precision.diagonal()) in (1, 4)
    is_gone, left = np.arange(6 * groups) == 1, (weights.detach().clone(), bias.detach().clone())
    curvature.remove(is_gone, [left])
    assert not left[0][: 12 // groups, 1].any()
    wanted, got = (functional.conv2d(inputs(0), *layer, groups=groups) for layer in ((weights, bias), left))
    masked = functional.conv2d(inputs(0) * torch.tensor(~is_gone)[:, None, None], weights, bias, groups=groups)
    assert (got - wanted).norm() < 0.2 * (masked - wanted).norm()
