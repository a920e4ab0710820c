"""Small networks for the tests of training, and their stages in torch."""

import numpy as np

from graphfix import EvalOptions
from graphfix.backends.ethos_n import TVM_FORMS
from graphfix.config.options import Options
from graphfix.evaluate.finding import find_task
from graphfix.ir.convert import from_onnx
from graphfix.ir.normalize import normalize
from graphfix.ir.runtime import open_model
from graphfix.partition.cutting import cut_into_stages
from graphfix.partition.placement import place
from graphfix.partition.rewriting import rewrite
from graphfix.quantize.calibrate import quantize
from graphfix.quantize.scheme import Scheme
from graphfix.targets import get_target
from support.graphs import Net


def residual_net(seed=0):
    """Its SiLUs make it lose a good deal under `silu="plain"`."""
    net = Net(seed)
    x = net.silu(net.conv(net.input(1, 3, 16, 16), 16, 3, 2))
    x = net.Add(x, net.silu(net.conv(x, 16, 3)))
    return net.model(net.conv(x, 4))


def smooth_samples(model, count=24, seed=1):
    """Blocks of colour, which stay much the same kind of image when zoomed."""
    rng = np.random.default_rng(seed)
    (image,) = model.graph.input
    _, channels, height, width = (dim.dim_value for dim in image.type.tensor_type.shape.dim)
    blocks = rng.uniform(-2, 2, (count, 1, channels, height // 4, width // 4)).astype(np.float32)
    return [{image.name: each.repeat(4, 2).repeat(4, 3)} for each in blocks]


def quantized_stages(model, samples, **options):
    """The source network, its stages after rewriting, and those for the NPU in int8."""
    target, normalized = get_target(Options(**options)), normalize(model)
    rewritten = rewrite(from_onnx(normalized), target, samples=samples)
    stages = cut_into_stages(rewritten.network, place(rewritten.network, target, rewritten.head))
    integer = quantize(
        rewritten.network, {s.name: s.network for s in stages if s.device == "npu"}, samples, Scheme(forms=TVM_FORMS)
    )
    return from_onnx(normalized), stages, integer


def task_of(model, samples):
    return find_task(open_model(model), samples, EvalOptions())
