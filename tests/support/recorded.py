"""Small networks as Arm's compilers compiled them, so that the read-back is tested where those are absent.

To record them again, name both SDKs as for the tests, and run `python -m support.recorded` in tests/.
"""

import json
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path

from graphfix.backends.ethos_n.read_back import read_back
from graphfix.backends.ethos_n.variant import Variant
from graphfix.backends.tflite.graph import Graph
from support.arm import Driver, sdk_variable
from support.builds import build
from support.direct_forms import SDK_25_03, excite
from support.graphs import Net

FOLDER = Path(__file__).resolve().parents[1] / "backends" / "ethos_n" / "recorded"


def _neck():
    net = Net()
    x = net.LeakyRelu(net.conv(net.input(1, 3, 32, 32), 32, 3, 2), alpha=0.1)
    first, second = net.split(x, [16, 16])
    joined = net.Concat(first, net.Add(second, net.Relu(net.conv(second, 16, 3))), axis=1)
    pooled = net.MaxPool(net.conv(joined, 32, 3, 1, [1] * 4, 32), kernel_shape=[2, 2], strides=[2, 2])
    return net.model(net.Sigmoid(net.conv(pooled, 4)), net.conv(joined, 8, 5))


def _gated():
    net = Net()
    x = excite(net, net.silu(net.conv(net.input(1, 3, 8, 8), 16, 3)))
    return net.model(net.conv(net.resize(x, 2, "linear", "asymmetric"), 4))


def _striped():
    net = Net()
    return net.model(net.conv(net.Relu(net.conv(net.input(1, 3, 128, 160), 16, 3)), 16, 3, 2))


RECIPES = {
    "neck_23_02": (_neck, "23.02", {}),
    "neck_25_03": (_neck, "25.03", {}),
    "gated_25_03": (_gated, "25.03", {"toolchain": SDK_25_03, "silu": "exact"}),
    "striped_25_03": (_striped, "25.03", {"tops": 1, "ple_ratio": 4}),
}


@dataclass(frozen=True)
class Recording:
    graph: Graph
    content: bytes
    input_ports: list
    output_ports: list
    variant: Variant

    @classmethod
    def named(cls, name):
        graph, content = Graph.read((FOLDER / f"{name}.tflite").read_bytes()), (FOLDER / f"{name}.ethosn").read_bytes()
        return cls(graph, content, *json.loads((FOLDER / "ports.json").read_text("ascii"))[name], _variant(name))

    def read_back(self):
        read_back(self.graph, self.content, self.input_ports, self.output_ports, self.variant)


def _variant(name):
    _, release, options = RECIPES[name]
    return Variant.of(release, options.get("tops", 8), options.get("ple_ratio", 2), None)


def _record(name, scratch):
    make, release, options = RECIPES[name]
    (graph,) = build(make(), scratch, **options).graphs()
    library = Driver.build(release, Path(os.environ[sdk_variable(release)]), scratch).library
    compiled = library.compile(graph, _variant(name), scratch, 600)
    (FOLDER / f"{name}.tflite").write_bytes(graph.to_bytes())
    (FOLDER / f"{name}.ethosn").write_bytes(compiled.content)
    return compiled.input_ports, compiled.output_ports


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        ports = {name: _record(name, Path(tempfile.mkdtemp(dir=folder))) for name in RECIPES}
    (FOLDER / "ports.json").write_text(json.dumps(ports) + "\n", "ascii")
