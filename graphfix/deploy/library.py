"""Works out all that differs by model in a library: the definition, the model file and the CPU's kernels."""

from collections.abc import Iterator
from dataclasses import dataclass

from graphfix.artifact.sample import trace
from graphfix.artifact.tolerance import measured_tolerances
from graphfix.config.messages import counted
from graphfix.data.inputs import Feeds
from graphfix.data.preprocess import UNKNOWN, Preprocess
from graphfix.deploy import compiled, model_file
from graphfix.deploy.attention import FusedAttention, fused_attention
from graphfix.deploy.decoding import Decoding
from graphfix.deploy.definition import (
    NONE,
    NULL,
    VERSION,
    Board,
    ClassName,
    Compiled,
    Decoder,
    Definition,
    Image,
    NamedValue,
    Stage,
    State,
    SumCheck,
    Tolerance,
)
from graphfix.deploy.desktop import desktop_layers
from graphfix.deploy.host_graph import HostGraph, NpuCall, step_name
from graphfix.deploy.image import camera_port, describe_image, describe_nv12, direct_port, takes_frames
from graphfix.deploy.model_file import Arrays
from graphfix.deploy.operators import varying_bytes
from graphfix.deploy.programs import Planner
from graphfix.deploy.segments import Segment, compile_segments, cut
from graphfix.deploy.stored_build import StoredBuild
from graphfix.errors import GraphfixError
from graphfix.evaluate.decoders import BUILT_IN
from graphfix.evaluate.finding import task_for
from graphfix.evaluate.labels.names import own_names
from graphfix.evaluate.naming import names_of
from graphfix.evaluate.options import EvalOptions
from graphfix.evaluate.predictor import Predictor
from graphfix.ir.convert import from_onnx
from graphfix.ir.network import Network, upstream
from graphfix.ir.nodes import Tensor


@dataclass(frozen=True)
class Library:
    definition: Definition
    model_file: bytes
    objects: dict[str, bytes]
    """By CPU."""
    kernels: dict[str, int]
    functions: dict[str, list[str]]
    notes: dict[str, str]
    """For the user, by subject."""


def make_library(build: StoredBuild, name: str, options: EvalOptions) -> Library:
    return _Maker(build, options).make(name)


class _Maker:
    def __init__(self, build: StoredBuild, options: EvalOptions) -> None:
        self._build, self._options = build, options
        manifest, on_cpu = build.manifest, {name: from_onnx(model) for name, model in build.cpu_stages.items()}
        self._host = HostGraph(manifest.inputs, manifest.stages, manifest.outputs, on_cpu)
        self._sample = trace(build.stages, build.manifest.stages, build.sample)
        self._constants, self._desktop, self._compiled, self._samples = (Arrays() for _ in range(4))
        self._desktop_bytes = 0
        self._notes: dict[str, str] = {}

    def make(self, name: str) -> Library:
        build, host, manifest = self._build, self._host, self._build.manifest
        of_the_frame = [each for each in build.runner.inputs if each.name not in manifest.states]
        spec, preprocess = of_the_frame[0] if takes_frames(of_the_frame) else None, build.preprocess
        direct = direct_port(host, spec, preprocess) if spec and preprocess else None
        direct = camera_port(host, manifest) if manifest.camera else direct
        self._note_input(spec is not None, direct is not None)
        predictor, file = self._predictor(), self._options.names
        names = names_of(predictor, file) if predictor else own_names(manifest.metadata, file, None)
        decoding = Decoding.of(predictor, host, self._constants) if predictor and spec else None
        self._notes.setdefault("Results", decoding.note if decoding else "raw outputs: the input is not a single image")
        if decoding and decoding.sparse and manifest.task and manifest.task.decoder != decoding.predictor.decoder.name:
            self._notes["Reads"] = "the build was not made for this decoder; give `run` these flags too, for score sums"
        decoded = decoding.needs if decoding else []

        fills = [tensors for call in host.calls for tensors in call.before.values()]
        is_early = bool(decoding and decoding.upsampling)
        goals = [[direct[0]] if direct else [], *fills, decoded if is_early else [], host.outputs, decoded]
        network, feeds = host.network([tensor for goal in goals for tensor in goal]), self._feeds()
        programs = _programs(network, goals)
        segments = [each for part in programs for each in part]
        fused = [each for each in segments if isinstance(each, FusedAttention)]
        kernels = compile_segments(network, segments, feeds, f"gf_{name}_kernel")
        why_not_run = kernels.objects.why_not_run
        checked = f"NOT checked, since {why_not_run}" if why_not_run else "checked against onnxruntime on the sample"
        self._notes["CPU"] = f"compiled for x86-64 and AArch64; {checked}"
        if fused:
            self._notes["Fused"] = f"{counted(len(fused), 'attention block')}, from the NPU's bytes to its bytes"

        planner = Planner(kernels, self._constants)
        planner.need(host.inputs)
        coming = iter(programs)
        quantize = planner.program("quantize", next(coming))
        stages = [self._stage(planner, call, coming) for call in host.calls]
        early, head, late = (planner.program(label, next(coming)) for label in ("objects", "head", "objects"))
        decoder = decoding.described(planner, early if is_early else late, self._constants) if decoding else Decoder()
        planner.need([*host.outputs, *decoded])
        image = Image(NONE, *spec.size) if spec else Image()  # Objects are clipped to its size.
        if spec and preprocess:
            tensor, port = direct or (host.input(spec.name), None)
            if manifest.camera:
                image = describe_nv12(planner.value(tensor), spec, preprocess, manifest.camera)
            else:
                image = describe_image(planner.value(tensor), spec, preprocess, port, self._constants)
        inputs, outputs = (
            [NamedValue(entry.name, planner.value(tensor)) for entry, tensor in zip(entries, tensors, strict=True)]
            for entries, tensors in ((manifest.inputs, host.inputs), (manifest.outputs, host.outputs))
        )
        fed, made = ({each.name: each.value for each in side} for side in (inputs, outputs))
        values, workspace_bytes = planner.finish()
        content, (constants, desktop, networks, samples) = model_file.join(
            self._constants, self._desktop, self._compiled, self._samples
        )
        definition = Definition(
            version=VERSION,
            file_bytes=len(content),
            constants=constants,
            desktop=desktop,
            compiled=networks,
            samples=samples,
            workspace_bytes=workspace_bytes,
            varying_bytes=varying_bytes(network, feeds) + sum(each.scratch_bytes for each in fused),
            desktop_bytes=self._desktop_bytes,
            port_bytes=planner.port_bytes,
            values=values,
            inputs=inputs,
            outputs=outputs,
            states=[State(fed[state], made[output]) for state, output in manifest.states.items()],
            image=image,
            quantize=quantize,
            stages=stages,
            head=head,
            decoder=decoder,
            class_names=[ClassName(number, text) for number, text in sorted(names.items()) if number < 2**31],
            source_sha256=manifest.source.get("sha256") or NULL,
            build_sha256=build.sha256 or NULL,
            driver=build.driver or NULL,
            board=Board(*build.board),
        )
        functions = decoding.sparse.functions if decoding and decoding.sparse else {}
        return Library(definition, content, kernels.objects.files, planner.kernels, functions, self._notes)

    def _note_input(self, is_image: bool, is_direct: bool) -> None:
        way = "written straight to the NPU's buffer" if is_direct else "by way of a CPU stage"
        if colours := self._build.manifest.camera:
            way = f"or dma-bufs: the NPU takes NV12 as it is, in {colours.matrix.upper()} and {colours.range} range"
        if not is_image:
            self._notes["Input"] = "tensors only: it is not a single image"
        elif self._build.preprocess is None:
            self._notes["Input"] = f"tensors ONLY: {UNKNOWN}"
        else:
            self._notes["Input"] = f"tensors, or frames ({self._build.preprocess.describe()}), {way}"
            if states := self._build.manifest.states:
                self._notes["State"] = f"{', '.join(states)}: carried from frame to frame, until gf_reset_state"

    def _predictor(self) -> Predictor | None:
        build, options = self._build, self._options
        if options.decoder not in (None, *BUILT_IN):
            raise GraphfixError(
                f"a library cannot have the decoder {options.decoder!r}; choose from {', '.join(BUILT_IN)}"
            )
        task = task_for(build.runner, lambda: [build.own_sample], options, build.preprocess)
        if task.decoder is not None:
            return Predictor(build.runner, Preprocess(), task)
        if options.decoder or options.anchors or options.box_format:
            raise GraphfixError(task.reason)
        self._notes["Results"] = f"raw outputs. {task.reason}"
        return None

    def _feeds(self) -> Feeds:
        inputs = zip(self._host.inputs, self._build.manifest.inputs, strict=True)
        feeds = {tensor.name: self._sample.values[entry.name] for tensor, entry in inputs}
        for call in self._host.calls:
            ports = zip(call.outputs, call.entry.outputs, strict=True)
            feeds |= {tensor.name: self._sample.ports[call.entry.name][call.run][port.port] for tensor, port in ports}
        return feeds

    def _stage(self, planner: Planner, call: NpuCall, coming: Iterator[list[Segment]]) -> Stage:
        programs = [planner.program(label, next(coming)) for label in call.before]
        name, before = call.entry.name, [program for program in programs if program.steps]
        inputs, outputs = list(map(planner.port, call.inputs)), list(map(planner.port, call.outputs))
        graph, module = self._build.npu_stages[name], self._build.modules.get(name)
        ports = zip(
            [*graph.inputs, *graph.outputs], map(planner.port_index, [*call.inputs, *call.outputs]), strict=True
        )
        layers, size = desktop_layers(graph, dict(ports), self._desktop, self._build.arithmetic)
        self._desktop_bytes = max(self._desktop_bytes, size)
        samples = list(map(self._samples.add, self._sample.ports[name][call.run].values()))
        network = compiled.stored(module, inputs, outputs, self._compiled) if module else Compiled()
        measured = measured_tolerances(self._build.stages.runners[name], call.entry, self._sample.ports[name][call.run])
        tolerances = [Tolerance(each.mean, each.signed_mean, each.percentile) for each in measured]
        order = [port.port for port in call.entry.outputs]
        sums = [
            SumCheck(at, order.index(own.port), own.floor, own.gain, own.channels)
            for at, port in enumerate(call.entry.outputs)
            if (own := port.score_sum)
        ]
        return Stage(step_name(name, call.run), before, inputs, outputs, samples, tolerances, sums, network, layers)


def _programs(network: Network, goals: list[list[Tensor]]) -> list[list[Segment]]:
    """For each goal in turn, the work that earlier ones have not done."""
    tensors, programs, done = network.tensors(), [], set[str]()
    for goal in goals:
        wanted = {tensor.name: tensors[tensor.name] for tensor in goal if tensor.name not in done}
        fused = list(filter(None, map(fused_attention, wanted.values())))
        done.update(each.result.name for each in fused)
        nodes = upstream(list(wanted.values()), frozenset(done))
        done.update(tensor.name for node in nodes for tensor in node.outputs)
        programs.append([*fused, *cut(network, nodes)])
    return programs
