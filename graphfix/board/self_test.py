"""Runs self-test kits through a board's own runner, each finer than the last, to find the first layer that differs."""

import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from graphfix.artifact.npz import load_arrays, save_arrays
from graphfix.artifact.selftest.check import TestResult, check_kit, first_difference, suspects
from graphfix.artifact.selftest.kit import KitTest, is_kit, read_index
from graphfix.artifact.selftest.write import KitOptions, write_kit
from graphfix.artifact.tolerance import GivenSteps
from graphfix.backends.board import BoardBackend
from graphfix.board.protocol import Link, Request, counted
from graphfix.data.scratch import scratch_folder
from graphfix.deploy.compiled import stored
from graphfix.deploy.model_file import Arrays
from graphfix.report.board import Fault

_MOST_KITS = 6


def find_fault(
    build: Path, backend: BoardBackend, link: Link, options: KitOptions, progress: Callable[[str, float], None]
) -> Fault:
    form, layers, failure, untested = None, list[str](), None, list[str]()
    for number in range(1, _MOST_KITS + 1):
        if not is_kit(kit := link.folder / f"kit_{number}"):
            write_kit(build, kit, options, lambda label, done: progress(f"compiling self-{label}", done))
        outcomes, problems = _run(kit, backend, link, progress)
        untested += [each.test.subject for each in outcomes if not each.ports]
        if found := first_difference(outcomes, "form"):
            form, failure = found.test.subject, problems.get(found.test.name)
        if not (found := first_difference(outcomes, "prefix")):
            break
        fewer = suspects(outcomes, found)
        if layers and len(fewer) >= len(layers):
            break
        layers, failure = fewer, problems.get(found.test.name)
        if len(layers) == 1:
            break
        options = replace(options, between=(layers[0], layers[-1]))
    return Fault(layers, form, failure, untested)


def _run(
    kit: Path, backend: BoardBackend, link: Link, progress: Callable[[str, float], None]
) -> tuple[list[TestResult], dict[str, str]]:
    """Also what the NPU said of each test that it failed on."""
    tests = [test for test in read_index(kit) if (kit / f"{test.name}.tar").exists()]
    requests, problems = [_request(kit, test, backend) for test in tests], {}
    link.expect(requests)
    with scratch_folder() as results:
        for at, (test, request) in enumerate(zip(tests, requests, strict=True)):
            progress(f"running self-test {at + 1} of {len(tests)}", at / len(tests))
            reply = link.ask(request)
            if reply.fields["problem"]:
                problems[test.name] = reply.fields["problem"]
                right = load_arrays(kit / f"{test.name}_expected.npz")
                arrays = {port: values ^ np.int8(-128) for port, values in right.items()}  # So that it counts as wrong.
            else:
                arrays = _outputs(test, reply.payload)
            save_arrays(results / f"{test.name}.npz", arrays)
        return check_kit(kit, [results], GivenSteps()), problems


def _request(kit: Path, test: KitTest, backend: BoardBackend) -> Request:
    graph = backend.as_compiled(source := kit / f"{test.name}.tflite")
    module, first = backend.read_compiled(source.with_suffix(".tar"), source, graph), len(graph.inputs)
    placed = stored(module, range(first), range(first, first + len(graph.outputs)), Arrays())
    shapes = [tensor.shape for tensor in (*graph.inputs, *graph.outputs)]
    lists = [placed.arguments, placed.input_buffers, placed.output_buffers, *shapes]
    words = [module.function, len(module.content), module.network.start, len(module.network)]
    inputs = load_arrays(kit / f"{test.name}_input.npz")
    payload = module.content + b"".join(inputs[f"input_{port}"].tobytes() for port in range(first))
    return Request("network", [*words, *(word for each in lists for word in counted(each))], payload)


def _outputs(test: KitTest, content: bytes) -> dict[str, np.ndarray]:
    ends = np.cumsum([math.prod(port.shape) for port in test.outputs])
    parts = np.split(np.frombuffer(content, np.int8), ends[:-1])
    return {port.port: part.reshape(port.shape) for port, part in zip(test.outputs, parts, strict=True)}
