import numpy as np
import pytest
from support.graphs import Net, random_feeds
from support.training import quantized_stages

from graphfix.data.samples import LazyFeeds

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.torch

from graphfix.train.augment import Augmenter  # noqa: E402
from graphfix.train.module import GraphModule  # noqa: E402
from graphfix.train.objective import Objective  # noqa: E402
from graphfix.train.student import Student  # noqa: E402
from graphfix.train.teacher import Teacher, as_batch  # noqa: E402

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def attentive():
    net = Net()
    large = net.Relu(net.conv(net.Relu(net.conv(net.input(1, 3, 32, 32), 64, 3)), 64, 3))
    x = net.Relu(net.conv(large, 16, 3, 2))
    x = net.Relu(net.conv(net.Add(x, net.attention(x)), 16))
    model = net.model(
        net.Softmax(net.Reshape(net.conv(net.Concat(net.resize(x, 2), large, axis=1), 4), [4, -1]), axis=0)
    )
    samples = random_feeds(model, 6)
    source, stages, integer = quantized_stages(model, samples)
    return source, Student(stages, integer, CPU), samples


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


def test_the_block_around_attention_ends_where_the_map_changes_size(attentive):
    source, student, samples = attentive
    softmax = next(node.name for node in source.nodes if node.op == "Softmax")
    objective = Objective(source, student, samples, [softmax])
    objective.measure_terms(samples)
    (block,) = objective.blocks
    assert {tuple(node.outputs[0].shape[2:]) for node in block.nodes} == {(16, 16)}
    assert block.nodes[-1].op == "Relu"
    assert block.loss(np.random.default_rng(0), 1) is None
    block.keep(*objective.loss(as_batch(samples, CPU), 1.0)[1][0])
    gradients = student.layer_gradients(block.loss(np.random.default_rng(0), 1), student.positions(block.nodes))
    assert all(gradient.any() for gradient in gradients)


def test_every_sample_is_read_once_an_epoch_and_few_stay_in_memory():
    read = []

    def sample(index):
        read.append(index)
        return {"image": np.random.default_rng(index).random((1, 3, 8, 8), np.float32)}

    augmenter = Augmenter(LazyFeeds(sample, range(300)), CPU, mosaics=True)
    for number in range(600):
        augmenter.draw(number)
    assert set(np.bincount(read)[30:270]) == {2}
