"""The phase that fits the NPU's inputs and outputs to the board: camera frames in, and summaries out.

It comes after any training, and leaves the bytes of the other outputs as they were.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from graphfix.backends.ports import PortEntry, tensor_entries
from graphfix.backends.tflite.writer import nhwc_tensors
from graphfix.data.colours import Colours
from graphfix.data.preprocess import UNKNOWN
from graphfix.deploy.image import takes_frames
from graphfix.deploy.shortcuts import Reading, reading_of
from graphfix.driver.draft import Draft, Edges, Recipe
from graphfix.driver.source import Source
from graphfix.errors import GraphfixError
from graphfix.evaluate.decoders import BUILT_IN
from graphfix.ir.network import Network
from graphfix.ir.quant_params import QuantParams
from graphfix.ir.windows import TO_NHWC
from graphfix.partition.camera import Nv12Input
from graphfix.partition.delivery import delivery
from graphfix.partition.frame_steps import Shortcuts
from graphfix.partition.summaries import Summary
from graphfix.quantize.stage import NewParams, with_new_layers
from graphfix.targets.base import Target
from graphfix.targets.host import NS_PER_CACHED_BYTE

_UNCALIBRATED = QuantParams(1 / 8, 0)
_WITH_SHORTCUTS = ("detection", "keypoints", "instances", "oriented", "semantic")
Edit = Callable[[Network], NewParams]
"""Adds layers to a stage."""


def with_edges(source: Source, recipe: Recipe, draft: Draft) -> Draft:
    target, options = recipe.target, recipe.options
    if target.backend.traits.value_bytes > 1:
        return draft
    reading, summaries, camera = _reading(source, draft), list[Summary](), None
    read = {name: max(count, reading.looked_up[name]) for name, count in reading.scanned.items()}
    for summary in reading.summaries if target.clock and not target.hand_over.copies else ():
        wide = str(summary.source.name)
        name, network = next(each for each in draft.npu_stages.items() if wide in each[1].tensors())
        counts = {wide: reading.looked_up[wide], summary.name: math.prod(summary.source.shape[:3])}
        if _pays(target, network, summary.add_to, read[wide] - sum(counts.values())):
            draft, summaries, read = _edited(draft, name, summary.add_to), [*summaries, summary], read | counts
    if options.camera == "nv12" and "camera" not in target.ignored_options:
        draft, camera = _taking_nv12(source, target, draft, Colours.named(options.colours))
    work = None if reading.nanoseconds is None else reading.nanoseconds + NS_PER_CACHED_BYTE * sum(read.values())
    shortcuts = Shortcuts(read, work, set(_requantized(draft)), takes_camera_frames=camera is not None)
    return replace(
        draft, edges=Edges(summaries, camera, shortcuts), cache=draft.cache.under("edges", summaries, camera)
    )


def _reading(source: Source, draft: Draft) -> Reading:
    task, last = source.task, draft.staged.stages[-1]
    if not takes_frames(source.inputs) or task.decoder not in BUILT_IN or task.kind not in _WITH_SHORTCUTS:
        return Reading()
    head, outputs = last.network if last.device == "cpu" else None, tensor_entries(draft.staged.network.outputs)
    needed = {entry.name for entry in outputs} | {tensor.name for tensor in (head.inputs if head else ())}
    ports = [port for port in _output_ports(draft) if port.name in needed]
    structure = [[node.op, node.name, [t.name for t in node.inputs]] for node in (head.nodes if head else ())]
    return source.once(("reading", ports, structure), lambda: reading_of(source.predictor(), ports, head, outputs))


def _output_ports(draft: Draft) -> Iterator[PortEntry]:
    for name, network in draft.npu_stages.items():
        nhwc = nhwc_tensors(network)
        for tensor in network.outputs:
            params = draft.integer[name].qparams[tensor.name] if draft.integer else _UNCALIBRATED
            layout, shape = (
                ("NHWC", tensor.shape) if tensor.name in nhwc else ("NCHW", [tensor.shape[at] for at in TO_NHWC])
            )
            yield PortEntry(tensor.name, "", list(shape), layout, params.scale, params.zero_point)


def _pays(target: Target, network: Network, edit: Edit, bytes_saved: float) -> bool:
    assert target.clock
    edit(trial := network.copy(network.provenance.aside()))
    added = 1e3 * (target.cost(trial) - target.cost(network)) / target.clock
    return target.hand_over.reading(bytes_saved) > added and not any(_refusals(target, network, trial))


def _refusals(target: Target, before: Network, after: Network) -> Iterator[str]:
    old = {node.name for node in before.nodes}
    return (f"{rule.name}: {seen}" for n in after.nodes if n.name not in old for rule, seen in target.violations(n))


def _edited(draft: Draft, name: str, edit: Edit) -> Draft:
    """In float, and in integers where it has them. All stages go on sharing their names."""
    staged, integer = draft.staged, draft.integer
    names = staged.network.provenance.aside()
    stages = [replace(stage, network=stage.network.copy(names)) for stage in staged.stages]
    edit(next(stage.network for stage in stages if stage.name == name))
    if integer:
        names = integer[name].network.provenance.aside()
        integer = {key: replace(stage, network=stage.network.copy(names)) for key, stage in integer.items()}
        integer[name] = with_new_layers(integer[name], edit(integer[name].network))
    return replace(draft, staged=replace(staged, stages=stages), integer=integer)


def _taking_nv12(source: Source, target: Target, draft: Draft, colours: Colours) -> tuple[Draft, Nv12Input]:
    if not takes_frames(source.inputs):
        raise GraphfixError("--camera nv12 needs a model whose only input is one image")
    if source.preprocess is None:
        raise GraphfixError(f"--camera nv12 needs the image flags: {UNKNOWN}")
    camera, parts = Nv12Input(source.inputs[0], source.preprocess, colours), delivery(draft.staged, target)
    port, cast = next(iter(parts.byte_inputs.items()), (camera.image.name, None))
    readers = [stage for stage in parts.stages if any(tensor.name == port for tensor in stage.network.inputs)]
    if [stage.device for stage in readers] != ["npu"] or not readers[0].network.tensors()[port].outputs:
        raise GraphfixError(
            f"--camera nv12 needs the image to go straight to one NPU stage, but it goes to "
            f"{' and '.join(stage.name for stage in readers) or 'none'}; `graphfix lint` says why"
        )
    name, network = readers[0].name, readers[0].network
    units = QuantParams(cast.scale, cast.zero) if cast else QuantParams(1, 0)
    edit = partial(camera.add_conversion, port=port, is_nhwc=port in nhwc_tensors(network), units=units)
    result = _edited(draft, name, edit)
    if refusal := next(_refusals(target, network, result.staged.npu_stages[name]), None):
        raise GraphfixError(f"--camera nv12: the NPU cannot convert a frame of this size ({refusal})")
    return result, camera


def _requantized(draft: Draft) -> Iterator[str]:
    made = {port.name: QuantParams(port.scale, port.zero_point) for port in _output_ports(draft)}
    for stage in draft.integer.values():
        yield from (t.name for t in stage.network.inputs if made.get(t.name) not in (None, stage.qparams[t.name]))
