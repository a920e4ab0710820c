"""Steering shows a compressed classifier the classes that its samples lack."""

from unittest import mock

import numpy as np
import pytest
from support.builds import build
from support.graphs import Net, run_onnx
from support.training import smooth_samples

from graphfix.ir.convert import from_onnx
from graphfix.ir.normalize import normalize

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.torch

from graphfix.driver import recovery  # noqa: E402
from graphfix.train import bfloat16  # noqa: E402
from graphfix.train.steering import Steering  # noqa: E402
from graphfix.train.teacher import Teacher, as_batch  # noqa: E402

CPU = torch.device("cpu")


def classifier(classes=40, softmax=False, long_skip=False):
    """And its tensors: the stem's, one inside the residual block after that, and the block's."""
    net = Net()
    image = net.input(1, 3, 16, 16)
    stem = net.Relu(net.conv(image, 16, 3, 2))
    inner = net.Relu(net.conv(stem, 16))
    block = net.Relu(net.Add(stem, net.conv(inner, 16, 3)))
    x = net.Add(block, net.conv(image, 16, 3, 2)) if long_skip else block
    x = net.Flatten(net.GlobalAveragePool(net.Relu(net.conv(net.Relu(net.conv(x, 64, 3, 2)), 64, 3))))
    # Centred, so that the class depends on the image, as a trained network's does.
    pooled = net.model(x)
    seen = np.concatenate([run_onnx(pooled, feeds)[x] for feeds in smooth_samples(pooled)])
    weights = net.random(64, classes, scale=0.3 / seen.std(0).mean())
    x = net.Gemm(x, weights, -seen.mean(0) @ weights)
    return net.model(net.Softmax(x, axis=1) if softmax else x), (stem, inner, block)


def steering_of(model, frozen, gives_logits=True):
    teacher, samples = from_onnx(normalize(model)), smooth_samples(model, 64)
    names = [teacher.outputs[0].name, *frozen]
    steering = Steering.of(teacher, frozen, names, samples, CPU, gives_logits=gives_logits)
    return steering, steering and Teacher(teacher, [*names, steering.start], CPU).run(as_batch(samples, CPU))


@pytest.mark.parametrize("in_bfloat16", [False, True])
@pytest.mark.parametrize("softmax", [False, True])
def test_each_sample_moves_towards_its_own_class_and_stays_in_range(softmax, in_bfloat16):
    model, (_, _, block) = classifier(softmax=softmax)
    with mock.patch.object(bfloat16, "is_faster_on", return_value=in_bfloat16):
        steering, before = steering_of(model, [block], not softmax)
    after, name = steering.steered(before[block], np.random.default_rng(0)), model.graph.output[0].name
    classes = torch.as_tensor(np.random.default_rng(0).integers(40, size=64))[:, None]
    rows = [values[name].flatten(1) for values in (before, after)]
    old, new = ((row > row.gather(1, classes)).sum(1).float().mean() for row in rows)
    assert new < old / 3
    assert before[block].min() <= after[block].min() < after[block].max() <= before[block].max()


def test_inside_a_residual_block_it_starts_before_the_block_and_gives_the_teachers_values():
    model, (stem, inner, _) = classifier()
    with mock.patch.object(bfloat16, "is_faster_on", return_value=False):
        steering, before = steering_of(model, [stem, inner])
    assert steering.start == stem
    after, teacher = steering.steered(before[stem], np.random.default_rng(0)), from_onnx(normalize(model))
    later = teacher.extract(teacher.nodes[2:], teacher.outputs)
    for name, wanted in Teacher(later, [inner, later.outputs[0].name], CPU).run({stem: after[stem]}).items():
        torch.testing.assert_close(after[name], wanted, atol=1e-3, rtol=1e-3)


def test_a_classifier_that_ends_in_a_convolution_needs_no_head():
    net = Net()
    stem = net.Relu(net.conv(net.input(1, 3, 16, 16), 16, 3, 2))
    model = net.model(net.conv(net.GlobalAveragePool(net.Relu(net.conv(stem, 32, 3))), 40))
    steering, before = steering_of(model, [stem])
    after, name = steering.steered(before[stem], np.random.default_rng(0)), model.graph.output[0].name
    classes = torch.as_tensor(np.random.default_rng(0).integers(40, size=64))[:, None]
    old, new = (values[name].flatten(1).log_softmax(1).gather(1, classes) for values in (before, after))
    assert (new > old).all()


def test_there_is_none_without_frozen_layers_or_with_a_path_around_them():
    assert steering_of(classifier()[0], [])[0] is None
    model, (_, _, block) = classifier(long_skip=True)
    assert steering_of(model, [block])[0] is None


@pytest.mark.parametrize(("classes", "is_steered"), [(40, True), (4, False)])
def test_a_pruned_classifier_of_many_classes_trains_on_steered_samples(tmp_path, classes, is_steered):
    model, _ = classifier(classes)
    samples, options = smooth_samples(model, 48), {"prune": 0.7, "align": 4}
    with (
        mock.patch.object(recovery, "_FEWEST_STEPS", 8),
        mock.patch.object(Steering, "steered", autospec=True, side_effect=Steering.steered) as steered,
    ):
        built = build(model, tmp_path / "recovered", samples, recover=64, **options)
    assert steered.called == is_steered
    assert built.error() < 0.8 * build(model, tmp_path / "plain", samples, **options).error()
