"""Runs the command line in this process, on small models that each have one thing wrong."""

import io
import json
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass

import onnx

from graphfix.cli import main
from support.graphs import Net


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def graphfix(*words):
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        try:
            status = main(list(map(str, words)))
        except SystemExit as stop:  # From argparse.
            status = stop.code
    return Result(status, out.getvalue(), err.getvalue())


def sandwich(*fillings, size=16):
    """A convolution before and after each filling."""
    net = Net()
    x = net.conv(net.input(1, 16, size, size), 32, 3)
    for filling in fillings:
        x = net.conv(filling(net, x), 32, 3)
    return net.model(x)


def saved(path, *fillings):
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(sandwich(*fillings), path)
    return path


def relu(net, x):
    return net.Relu(x)


def silu(net, x):
    return net.silu(x)


def softmax(net, x):
    return net.Softmax(x, axis=1)


def kernel_4(net, x):
    return net.conv(x, 32, 4, pads=3)
