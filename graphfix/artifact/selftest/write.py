"""Writes a self-test kit from a build."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Literal

import numpy as np

from graphfix.artifact.layers import stored_source_layers
from graphfix.artifact.new_folder import new_folder
from graphfix.artifact.npz import save_arrays
from graphfix.artifact.reader import Stages, opened, read_stage
from graphfix.artifact.sample import before_the_head, sample_to_ship, stored_sample, trace
from graphfix.artifact.selftest import prefixes
from graphfix.artifact.selftest.kit import FILE_NAME as KIT_INDEX, KitTest, ports_of, write_index
from graphfix.artifact.selftest.scripts import write_scripts
from graphfix.backends.base import Compilation, Toolchain
from graphfix.backends.board import BoardBackend
from graphfix.backends.cpu.hosts import machine_of
from graphfix.backends.ports import StageEntry
from graphfix.backends.tflite.graph import Graph, Tensor
from graphfix.backends.tflite.simulator import Simulator
from graphfix.config.messages import suggestion
from graphfix.data.arrays import middle
from graphfix.data.inputs import Feeds
from graphfix.errors import GraphfixError
from graphfix.quantize.scheme import Scheme


@dataclass(frozen=True)
class KitOptions:
    prefixes: int
    between: Sequence[str] | None
    """The first and the last source layer that may end a prefix. With these, the kit has no forms."""
    tvmc: str | None
    tvmc_timeout: float
    host: str | None
    sdk: str | None = None
    must_compile: bool = False


@dataclass(frozen=True)
class _Stage:
    name: str
    graph: Graph
    sample: dict[Tensor, np.ndarray]
    layers: list[prefixes.Layer]


@dataclass(frozen=True)
class _Network:
    kind: Literal["form", "prefix"]
    subject: str
    stage: str
    graph: Graph
    inputs: list[np.ndarray]
    layers: list[str]


def write_kit(
    build: Path, output: Path, options: KitOptions, progress: Callable[[str, float], None]
) -> list[tuple[KitTest, Compilation]]:
    """Each test, and what became of its compile."""
    if options.prefixes < 0:
        raise GraphfixError("--prefixes must be 0 or more")
    with opened(build) as manifest:
        host = options.host or "aarch64"
        tools = Toolchain(options.tvmc, options.tvmc_timeout, host, manifest.options.get("driver", ""), options.sdk)
        if not (isinstance(backend := manifest.backend_for(tools), BoardBackend) and backend.flags):
            raise GraphfixError(f"{build} is built for {manifest.target}; the self-test is for the Ethos-N78")
        if backend.compile_flags(host) is None and backend.release_in(tools) is None:
            raise GraphfixError(f"{build} is for Arm's Support Library, so its kit needs --sdk or GRAPHFIX_SDK")
        backend.check(Scheme(), tools)
        sources = stored_source_layers(build)
        runner = Stages.checked(build, manifest)
        feeds = sample_to_ship(manifest, runner, stored_sample(build, manifest))
        ports = trace(runner, before_the_head(manifest), feeds).ports
        stages = [_read(build, entry, ports[entry.name][0], sources) for entry in manifest.stages if entry.has_ports]
    networks = {
        "form": [] if options.between else list(_forms(stages, backend)),
        "prefix": list(_prefixes(stages, options, backend)),
    }
    named = {f"{kind}_{n:03}": each for kind, group in networks.items() for n, each in enumerate(group, 1)}
    results: list[tuple[KitTest, Compilation]] = []
    with new_folder(output, "kit", KIT_INDEX) as folder:
        for name, network in named.items():
            progress(f"test {len(results) + 1} of {len(named)}", len(results) / len(named))
            test = _write_test(source := folder / f"{name}.tflite", network, backend)
            try:
                step = backend.compile(source, output, tools)
            except GraphfixError as error:
                if not results:  # The first is the simplest, so the fault is the toolchain's.
                    raise
                source.with_suffix(".tar").unlink(missing_ok=True)
                step = Compilation(f"{name}.tar", "failed", str(error))
            if step.status == "skipped" and options.must_compile:
                raise GraphfixError("it needs the compiler; give --sdk or --tvmc")
            results.append((test, step))
        write_index(folder, [test for test, _ in results])
        write_scripts(folder, list(named), backend.compile_flags(host), machine_of(host))
    return results


def _read(build: Path, entry: StageEntry, arrays: Feeds, sources: Mapping[str, str]) -> _Stage:
    graph = read_stage(build, entry)
    sample = {tensor: arrays[port.port] for tensor, port in zip(graph.inputs, entry.inputs, strict=True)}
    for tensor, port in zip(graph.outputs, entry.outputs, strict=True):
        tensor.name = port.name or tensor.name
    by_own_name = {tensor.name: tensor.name for tensor, maker in graph.producers.items() if maker.code != "PAD"}
    layers = prefixes.layers_of(graph, sources) or prefixes.layers_of(graph, by_own_name)
    return _Stage(entry.name, graph, sample, layers)


def _forms(stages: Sequence[_Stage], backend: BoardBackend) -> Iterator[_Network]:
    """Each gets the values that its operator sees in the real network, for which its scales were chosen."""
    for form, graph, operands, tiny in backend.tiny_networks(stage.graph for stage in stages):
        stage = next(stage for stage in stages if stage.graph is graph)
        seen = _simulate(stage, operands)
        inputs = [middle(seen[tensor], port.shape) for tensor, port in zip(operands, tiny.inputs, strict=True)]
        yield _Network("form", form, stage.name, tiny, inputs, [])


def _simulate(stage: _Stage, tensors: Sequence[Tensor]) -> dict[Tensor, np.ndarray]:
    if not (computed := [tensor for tensor in tensors if tensor not in stage.sample]):
        return stage.sample
    part = stage.graph.part(computed)
    results = Simulator(part.to_bytes(), stage.name).run([stage.sample[tensor] for tensor in part.inputs])
    return stage.sample | dict(zip(computed, results, strict=True))


def _prefixes(stages: Sequence[_Stage], options: KitOptions, backend: BoardBackend) -> Iterator[_Network]:
    layers = [layer for stage in stages for layer in stage.layers]
    allowed = _between(layers, *options.between) if options.between else layers
    chosen = prefixes.spread(allowed, max(options.prefixes, 1) if options.between else options.prefixes)
    for stage in stages:
        own = [layer for layer in stage.layers if layer in chosen]
        if own and options.between:  # So that a fault before the range is not blamed on it.
            needed = stage.graph.part([layer.result for layer in own]).producers
            earlier = list(takewhile(lambda layer: layer not in allowed, stage.layers))
            own += prefixes.last_layers(stage.graph, [layer for layer in earlier if layer.result in needed])
        elif chosen and not options.between:  # So that every layer is in some prefix.
            own += prefixes.last_layers(stage.graph, stage.layers)
        ends = {layer.result: layer.name for layer in own}
        for result in (tensor for tensor in stage.graph.producers if tensor in ends):
            graph = backend.prefix(stage.graph, result)
            held = [layer.name for layer in stage.layers if layer.result in graph.producers]
            inputs = [stage.sample[tensor] for tensor in graph.inputs]
            yield _Network("prefix", ends[result], stage.name, graph, inputs, held)


def _between(layers: Sequence[prefixes.Layer], first: str, last: str) -> Sequence[prefixes.Layer]:
    names = [layer.name for layer in layers]
    for name in (first, last):
        if name not in names:
            hint = suggestion(name, names, "`graphfix compare` prints the names to give")
            raise GraphfixError(f"no NPU stage of this build has the layer {name!r}; {hint}")
    start, end = sorted((names.index(first), names.index(last)))
    return layers[start : end + 1]


def _write_test(file: Path, network: _Network, backend: BoardBackend) -> KitTest:
    def save(role: str, stem: str, arrays: Sequence[np.ndarray]) -> None:
        by_port = {f"{stem}_{index}": np.ascontiguousarray(values) for index, values in enumerate(arrays)}
        save_arrays(file.with_name(f"{file.stem}_{role}.npz"), by_port)

    file.write_bytes(network.graph.to_bytes())
    save("input", "input", network.inputs)  # What the NPU gets of a product depends on it.
    save("expected", "output", backend.arithmetic(backend.as_compiled(file), file.stem)(network.inputs))
    ports = ports_of("output", network.graph.outputs)
    return KitTest(file.stem, network.kind, network.subject, network.stage, network.layers, ports)
