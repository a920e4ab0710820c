import math

import numpy as np
import pytest
from support.graphs import Net, random_feeds
from support.training import quantized_stages, task_of

from graphfix.data.lazy_feeds import LazyFeeds
from graphfix.evaluate.task import Task
from graphfix.ir.convert import from_onnx
from graphfix.ir.normalize import normalize
from graphfix.ir.stage import Stage

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.torch

from graphfix.train.augment import Augmenter  # noqa: E402
from graphfix.train.module import GraphModule  # noqa: E402
from graphfix.train.objective import Objective  # noqa: E402
from graphfix.train.recovery import _batch_and_rounds  # noqa: E402
from graphfix.train.student import Student  # noqa: E402
from graphfix.train.teacher import Teacher, as_batch  # noqa: E402
from graphfix.train.training import Training  # noqa: E402

CPU = torch.device("cpu")


def attentive_stages(**options):
    net = Net()
    large = net.Relu(net.conv(net.Relu(net.conv(net.input(1, 3, 32, 32), 64, 3)), 64, 3))
    x = net.Relu(net.conv(large, 16, 3, 2))
    x = net.Relu(net.conv(net.Add(x, net.attention(x)), 16))
    model = net.model(
        net.Softmax(net.Reshape(net.conv(net.Concat(net.resize(x, 2), large, axis=1), 4), [4, -1]), axis=0)
    )
    samples = random_feeds(model, 6)
    source, stages, integer = quantized_stages(model, samples, **options)
    return source, Student(stages, integer, CPU), samples


@pytest.fixture(scope="module")
def attentive():
    return attentive_stages(recover="1m")


def test_a_batch_gives_what_its_samples_give_alone(attentive):
    source, student, samples = attentive
    student.load(student.starting_weights(), rounded=False)
    together, name = student.run_batch(as_batch(samples[:3], CPU)), source.outputs[0].name
    torch.testing.assert_close(together[name], torch.stack([student.run(feeds)[name] for feeds in samples[:3]]))


def test_the_source_in_torch_gives_a_batch_what_onnxruntime_gives(attentive):
    """A GPU runs it so."""
    source, _, samples = attentive
    batch, name = as_batch(samples[:3], CPU), source.outputs[0].name
    torch.testing.assert_close(GraphModule(source).evaluate_batch(batch), Teacher(source, [name], CPU).run(batch))


def test_every_sample_is_read_once_an_epoch_and_few_stay_in_memory():
    read = []

    def sample(index):
        read.append(index)
        return {"image": np.random.default_rng(index).random((1, 3, 8, 8), np.float32)}

    augmenter = Augmenter(LazyFeeds(sample, range(300)), CPU, mosaics=True)
    for number in range(600):
        augmenter.draw(number)
    assert set(np.bincount(read)[30:270]) == {2}


@pytest.mark.parametrize("shape", [(1, 3, 16, 16), (1, 3, 12, 20), (1, 20, 12, 3), (1, 1, 16, 16)])
def test_bold_views_are_turned_at_times_and_stay_within_the_sample(shape):
    rows = 1 if shape[3] == 3 else 2
    ramp = np.moveaxis(np.linspace(-1, 2, shape[rows], dtype=np.float32)[:, None, None, None], 0, rows)
    sample, upright = {"image": np.broadcast_to(ramp, shape).copy()}, {}
    for bold in (False, True):
        augmenter = Augmenter([sample], CPU, mosaics=False, bold=bold)
        views = torch.stack([augmenter.draw(number)["image"] for number in range(100)])
        assert views.shape[1:] == shape
        assert -1 <= views.min() < views.max() <= 2
        upright[bold] = int(((views.select(rows + 1, -1) - views.select(rows + 1, 0)).flatten(1).mean(1) > 0.1).sum())
    assert upright[False] == 100
    assert 65 < upright[True] < 95


@pytest.mark.parametrize(("classes", "softmax", "is_many"), [(64, False, True), (64, True, True), (4, True, False)])
def test_only_a_classifier_of_many_classes_gets_bold_views(classes, softmax, is_many):
    net = Net()
    x = net.Flatten(net.GlobalAveragePool(net.Relu(net.conv(net.input(1, 3, 16, 16), 16, 3))))
    x = net.Gemm(x, net.random(16, classes, scale=3), np.zeros(classes))
    model = net.model(net.Softmax(x, axis=1) if softmax else x)
    samples = random_feeds(model, 6)
    source, stages, integer = quantized_stages(model, samples)
    assert (
        Objective(source, Student(stages, integer, CPU), samples, task_of(model, samples)).has_many_classes == is_many
    )


def test_a_student_that_is_wider_than_its_teacher_gets_no_larger_a_batch_for_it():
    def network(width, side):
        net = Net()
        return from_onnx(normalize(net.model(net.conv(net.conv(net.input(1, 128, side, side), width, 3), 128))))

    def samples_a_step(width, side):
        stages = [Stage("npu", "npu", network(width, side))]
        task = Training(network(128, side), stages, {}, None, Task(None), 0, is_compressed=False)
        return math.prod(_batch_and_rounds(task, Student(stages, {}, CPU).starting_weights(), CPU))

    assert samples_a_step(512, 32) == samples_a_step(128, 32) < samples_a_step(128, 8)
