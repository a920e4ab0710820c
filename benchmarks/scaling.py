"""Builds a model of 500 nodes and one of 5,000, and compares their CPU time and memory.

    python benchmarks/scaling.py [--nodes 500 5000] [--kind plain|chain|islands]

Tensors are tiny, so that the work on the graph is what counts. Each build has a process of its own, in which a
small build has already paid for the imports. Memory is the growth of the peak resident size over that.
"""

import argparse
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support.builds import build
from support.graphs import Net, random_feeds

CHANNELS, SIDE = 24, 8


def conv(net, x, inputs, outputs, kernel=1):
    weights = net.random(outputs, inputs, kernel, kernel, scale=0.8 * (inputs * kernel**2) ** -0.5)
    return net.Conv(x, weights, net.random(outputs, scale=0.3), pads=[kernel // 2] * 4)


def plain_block(net, x):
    """A YOLO-like block, with work for most passes."""
    half = CHANNELS // 2
    kept, changed = net.split(net.silu(conv(net, x, CHANNELS, CHANNELS)), [half, half])
    changed = net.Add(changed, net.silu(net.Mul(conv(net, changed, half, half, 3), 0.9)))
    pooled = net.MaxPool(changed, kernel_shape=[3, 3], pads=[1] * 4)
    return net.Relu(conv(net, net.Concat(kept, changed, pooled, axis=1), 3 * half, CHANNELS))


def island_block(net, x):
    """Ends in an operator that only the CPU has, so each block adds two stages."""
    return net.Sin(net.Relu(conv(net, net.Relu(conv(net, x, CHANNELS, CHANNELS, 3)), CHANNELS, CHANNELS, 3)))


def chain_block(net, x):
    return net.Relu(conv(net, x, CHANNELS, CHANNELS))


BLOCKS = {"plain": plain_block, "chain": chain_block, "islands": island_block}


def model_of(kind, nodes):
    net = Net()
    x = net.input(1, CHANNELS, SIDE, SIDE)
    while len(net.nodes) < nodes:
        x = BLOCKS[kind](net, x)
    return net.model(x)


def cost(model):
    """CPU seconds of one build, and the process's peak memory in MiB after it."""
    with tempfile.TemporaryDirectory() as folder:
        start = time.process_time()
        build(model, Path(folder), random_feeds(model, 4))
        return time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def measure(kind, nodes):
    _, floor = cost(model_of(kind, 10))
    seconds, peak = cost(model_of(kind, nodes))
    return seconds, peak - floor


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--nodes", type=int, nargs=2, default=[500, 5000])
    parser.add_argument("--kind", choices=BLOCKS, default="plain")
    args = parser.parse_args()
    results = []
    for nodes in args.nodes:
        with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
            results.append(fresh.submit(measure, args.kind, nodes).result())
        print(f"{nodes:>6} nodes: {results[-1][0]:.1f} CPU seconds, {results[-1][1]:.0f} MiB", flush=True)
    times, memory = (large / small for small, large in zip(*results, strict=True))
    growth = args.nodes[1] / args.nodes[0]
    print(f"{growth:g} times the nodes: {times:.1f} times the time, {memory:.1f} times the memory")


if __name__ == "__main__":
    main()
