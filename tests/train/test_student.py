"""The quantization-aware model against the TFLite file that it exports."""

import numpy as np
import onnx
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from support.graphs import Net
from support.training import quantized_stages, residual_net, smooth_samples, task_of

from graphfix.backends.tflite.simulator import Simulator
from graphfix.backends.tflite.writer import to_tflite
from graphfix.data.preprocess import Preprocess
from graphfix.data.samples import load_samples
from graphfix.evaluate.task import Task
from graphfix.ir.runtime import input_specs
from graphfix.quantize.sharing import is_clipped_at_once

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.torch

from graphfix.train.detections import DetectionTable  # noqa: E402
from graphfix.train.objective import Objective  # noqa: E402
from graphfix.train.student import Student  # noqa: E402

CPU = torch.device("cpu")
BLOCKS = {
    "residual": lambda n, x: n.Add(x, n.silu(n.conv(x, 16, 3))),
    "concat of unlike ranges": lambda n, x: n.Concat(x, n.Mul(n.Relu(n.conv(x, 16)), 9.0), axis=1),
    "split": lambda n, x: n.Add(*n.split(x, [8, 8])),
    "depthwise and relu6": lambda n, x: n.Clip(n.conv(x, 16, 3, group=16), 0.0, 6.0),
    "deconv": lambda n, x: n.Relu(n.deconv(x, 8, 4, pads=1)),
    "upsampling": lambda n, x: n.resize(x, 2),
    "max pool": lambda n, x: n.MaxPool(x, kernel_shape=[5, 5], pads=[2] * 4),
    "average pool": lambda n, x: n.AveragePool(x, kernel_shape=[3, 3], pads=[1] * 4),
    "global average": lambda n, x: n.GlobalAveragePool(x),
    "sigmoid": lambda n, x: n.Sigmoid(n.conv(x, 16)),
    "attention": lambda n, x: n.attention(x),
}


def quantized_inputs(graph, feeds):
    return [port.params.quantize(feeds[port.name]).transpose(0, 2, 3, 1) for port in graph.inputs]


def steps_apart(student, weights, feeds):
    """For all the values of the one NPU stage's outputs."""
    student.load(weights, rounded=True)
    with torch.no_grad():
        got = student.run(feeds)
    (stage,) = student.export(weights).values()
    graph = to_tflite(stage)
    results = Simulator(graph.to_bytes(), "npu").run(quantized_inputs(graph, feeds))
    gaps = [
        port.params.quantize(got[tensor.name].numpy()).astype(int) - steps.transpose(0, 3, 1, 2)
        for tensor, port, steps in zip(stage.network.outputs, graph.outputs, results, strict=False)
    ]
    return np.abs(np.concatenate([gap.ravel() for gap in gaps]))


def inner_tensors(content, image):
    plain = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    litert = Interpreter(
        model_content=content, experimental_op_resolver_type=plain, experimental_preserve_all_tensors=True
    )
    details = litert.get_tensor_details()
    litert.allocate_tensors()
    litert.set_tensor(litert.get_input_details()[0]["index"], np.ascontiguousarray(image))
    litert.invoke()
    named = [(detail["name"].partition(":")[2], detail["index"]) for detail in details]  # Names are "index:name".
    return {name: litert.get_tensor(index) for name, index in named if name}.items()


def compare_each_layer(student, weights, feeds):
    """On the file's own inputs to it: end to end, a value rounded the other way changes how all later ones round."""
    student.load(weights, rounded=True)
    module = student.modules[0]
    graph, qparams = to_tflite(student.export(weights)["npu"]), module.stage.qparams
    inputs = quantized_inputs(graph, feeds)
    in_file = {
        name: torch.tensor(qparams[name].dequantize(steps)).permute(0, 3, 1, 2)
        for name, steps in inner_tensors(graph.to_bytes(), *inputs)
        if name in qparams
    }
    values = {
        port.name: torch.tensor(port.params.dequantize(x)).permute(0, 3, 1, 2)
        for port, x in zip(graph.inputs, inputs, strict=True)
    }
    for name, tensor in module.network.tensors().items():
        if name in in_file and is_clipped_at_once(module.network, tensor):  # There, saturation is the Clip.
            in_file[tensor.outputs[0].outputs[0].name] = in_file.pop(name)
    compared = set()
    for node in module.network.nodes:
        operands = [values[t.name] if t.name in values else t.name and module.constant(t.name) for t in node.inputs]
        results = module.operators[node.name](*operands)
        for tensor, result in zip(node.outputs, results if node.op == "Split" else [results], strict=True):
            values[tensor.name] = result.detach()
            if tensor.name in in_file:
                gaps = ((result.detach() - in_file[tensor.name]) / qparams[tensor.name].scale).abs()
                assert gaps.max() < 1.01, tensor.name
                # LiteRT's plain kernels round twice, which often shows where the rescaling is near 1.
                assert gaps.mean() < 0.05 or node.op in ("LeakyRelu", "Identity"), tensor.name
                values[tensor.name] = in_file[tensor.name]
                compared.add(node.op)
    return compared


def shaken(student):
    """As after training: between int8 steps, and unlike the weights that were calibrated."""
    generator = torch.Generator().manual_seed(0)
    return [w * (1 + 0.1 * torch.randn(w.shape, generator=generator)) for w in student.starting_weights()]


@pytest.mark.parametrize("block", BLOCKS)
def test_it_matches_the_exported_file_within_rounding(block):
    net = Net()
    x = net.silu(net.conv(net.input(1, 3, 16, 16), 16, 3, 2))
    model = net.model(net.conv(BLOCKS[block](net, x), 64))
    samples = smooth_samples(model, 6)
    student = Student(*quantized_stages(model, samples)[1:], CPU)
    too_bright = {name: 1.5 * array for name, array in samples[0].items()}
    for feeds in (samples[0], too_bright):
        assert steps_apart(student, shaken(student), feeds).mean() < 0.5
        assert "Clip" in compare_each_layer(student, shaken(student), feeds)


@pytest.fixture(scope="module")
def demo(models):
    model = onnx.load(models / "shapes_detector.onnx")
    samples = list(load_samples(models / "shapes" / "calib", input_specs(model), Preprocess(), count=6).fit)
    source, stages, integer = quantized_stages(model, samples)
    return source, Student(stages, integer, CPU), samples


def test_the_demo_detector_matches_its_exported_file(demo):
    _, student, samples = demo
    weights = shaken(student)
    assert steps_apart(student, weights, samples[0]).mean() < 2.5
    compared = compare_each_layer(student, weights, samples[0])
    assert compared >= {"Conv", "Clip", "LeakyRelu", "Add", "Concat", "MaxPool"}


def layout(table):
    return table.axis, table.presence, table.scores, table.values


def test_a_detectors_scores_are_told_from_its_boxes(demo):
    source, student, samples = demo
    assert layout(Objective(source, student, samples, Task("yolov8", "detection")).tables["output0"]) == (
        1,
        [4, 5, 6],
        [],
        [0, 1, 2, 3],
    )


def test_objectness_is_told_from_class_scores_and_plain_maps_are_no_table():
    rng = np.random.default_rng(0)
    rows = rng.uniform(0, 1, (2, 1, 500, 8)) * [640, 640, 90, 90, 1e-4, 0.9, 0.9, 0.9]
    assert layout(DetectionTable.recognise(rows)) == (2, [4], [5, 6, 7], [0, 1, 2, 3])
    assert DetectionTable.recognise(rng.normal(size=(2, 1, 8, 9, 9))) is None


def test_the_starting_weights_export_as_the_same_integers():
    model = residual_net()
    _, stages, integer = quantized_stages(model, smooth_samples(model, 4))
    student = Student(stages, integer, CPU)
    for name, exported in student.export(student.starting_weights())["npu"].convolutions.items():
        np.testing.assert_array_equal(exported.steps, integer["npu"].convolutions[name].steps)
        np.testing.assert_allclose(exported.bias, integer["npu"].convolutions[name].bias, atol=1)


def test_scaling_the_filters_leaves_their_integers():
    model = residual_net()
    _, stages, integer = quantized_stages(model, smooth_samples(model, 4))
    student = Student(stages, integer, CPU)
    for name, exported in student.export([1.07 * w for w in student.starting_weights()])["npu"].convolutions.items():
        np.testing.assert_array_equal(exported.steps, integer["npu"].convolutions[name].steps)


def test_rounding_the_weights_shifts_no_channel_once_the_means_are_known():
    net = Net()
    model = net.model(net.conv(net.input(1, 16, 8, 8), 16))
    (name,) = (tensor.name for tensor in model.graph.input)
    samples = [{name: np.random.default_rng(0).uniform(9, 10, (1, 16, 8, 8)).astype(np.float32)}]
    samples[0][name][..., 0, 0] = 0  # Or the offset would be taken off before the layer.
    student = Student(*quantized_stages(model, samples)[1:], CPU)
    weights, means = shaken(student), samples[0][name].mean((0, 2, 3))

    def largest_shift():
        (exported,) = student.export(weights)["npu"].convolutions.values()
        got = exported.steps[:, :, 0, 0] @ means * exported.scales + exported.bias * exported.bias_scales
        return np.abs(got - weights[0][:, :, 0, 0].numpy() @ means - weights[1].numpy()).max()

    plain = largest_shift()
    student.keep_means(student.levels(samples))
    assert largest_shift() < 0.05 * plain


def test_a_map_of_depths_is_judged_by_ratios():
    net = Net()
    model = net.model(net.Relu(net.Add(net.conv(net.Relu(net.conv(net.input(1, 3, 16, 16), 8, 3)), 1), np.float32(9))))
    samples = smooth_samples(model, 4)
    source, stages, integer = quantized_stages(model, samples)
    objective = Objective(source, Student(stages, integer, CPU), samples, task_of(model, samples))
    name = model.graph.output[0].name
    objective.measure_terms(samples)

    def error(left, right):
        got = torch.tensor([left, right]).repeat_interleave(8).expand(1, 1, 16, 16)
        return objective.output_error({name: got}, {name: torch.ones(1, 1, 16, 16)})

    assert error(0.5, 1.0) == pytest.approx(error(2.0, 1.0), rel=0.05)
    assert 0 < error(2.0, 2.0) < 0.5 * error(2.0, 0.5)
    assert np.isfinite(error(-1.0, 1.0))


def test_nothing_stays_on_the_cpu_when_the_device_is_another():
    """The meta device refuses CPU operands as a GPU does, and needs no hardware."""
    net = Net()
    x = net.resize(net.Softmax(net.silu(net.conv(net.input(1, 3, 16, 16), 16, 3)), axis=1), 3, "linear")
    model = net.model(net.Mul(net.conv(x, 4), net.random(48)))
    samples = smooth_samples(model, 4)
    student = Student(*quantized_stages(model, samples)[1:], torch.device("meta"))
    student.load(student.starting_weights(), rounded=False)
    gradients = student.gradients(student.run(samples[0])[model.graph.output[0].name].sum())
    assert {gradient.device.type for gradient in gradients} == {"meta"}


def test_a_raw_darknet_grid_is_recognised_by_its_values():
    usual = np.array([0, 0, 0.3, -0.2, -9, -3, -10] * 2)[:, None, None]
    outputs = usual + np.random.default_rng(0).normal(size=(4, 1, 14, 6, 6))
    table = DetectionTable.recognise_logits(outputs)
    assert (table.anchors, *layout(table)) == (2, 1, [4], [5, 6], [0, 1, 2, 3])
    assert DetectionTable.recognise_logits(outputs - usual) is None
