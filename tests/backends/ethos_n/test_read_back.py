"""The read-back on recorded networks, with faults planted in their bytes. It needs nothing of Arm's."""

import os
import struct
import tarfile
from dataclasses import replace

import numpy as np
import pytest
from support.recorded import RECIPES, Recording

from graphfix.backends.ethos_n.compiled_network import CompiledNetwork, network_in
from graphfix.backends.ethos_n.read_back import Miscompiled, Unreadable
from graphfix.backends.ethos_n.read_back.cascading.replay import Npu
from graphfix.backends.ethos_n.read_back.cascading.stream import MCE, QUEUES, READS, WRITES, Do, Stream
from graphfix.backends.ethos_n.variant import Variant
from graphfix.backends.tflite.graph import CONVOLUTIONS, Graph

each_recording = pytest.mark.parametrize("name", RECIPES)


def with_word_changed(recording, queue, do, word, change, which=0):
    """In a command of stream 8.0. Word 0 is its type."""
    commands = CompiledNetwork.read(recording.content).command_stream
    start = recording.content.index(commands) + 16
    at, places = start + struct.unpack_from("<I", recording.content, start + 12 + 8 * QUEUES.index(queue))[0], []
    for command in Stream.read(commands).queues[queue]:
        places += [at + 4 * word] * (command.do == do)
        at += 4 * (2 + len(command.words))
    content = bytearray(recording.content)
    struct.pack_into("<I", content, places[which], change(*struct.unpack_from("<I", content, places[which])))
    return replace(recording, content=bytes(content))


def with_layer_changed(recording, which, change):
    """The compiled bytes are then those of another stage."""
    graph = recording.graph
    layer = [operator for operator in graph.operators if operator.code == "CONV_2D"][which]
    operators = [change(each) if each is layer else each for each in graph.operators]
    return replace(recording, graph=Graph(operators, graph.inputs, graph.outputs))


def last_filter(part, field, change):
    def changed(layer):
        tensor = getattr(layer, part)
        values = getattr(tensor, field).copy()
        values[-1] = change(values[-1])
        return replace(layer, inputs=[replace(t, **{field: values}) if t is tensor else t for t in layer.inputs])

    return changed


@each_recording
def test_a_recorded_network_is_its_stage(name):
    recording = Recording.named(name)
    recording.read_back()
    assert len([each for each in recording.graph.operators if each.code in CONVOLUTIONS]) >= 2


@each_recording
@pytest.mark.parametrize("which", [0, -1])
@pytest.mark.parametrize(
    ("change", "named"),
    [
        (last_filter("weights", "values", lambda values: values[..., ::-1]), "weights"),
        (last_filter("bias", "values", lambda value: value + 1), "bias"),
        (last_filter("weights", "scales", lambda scale: scale * 1.001), "multiplier"),
    ],
    ids=["order", "bias", "multiplier"],
)
def test_every_filter_is_compared(name, which, change, named):
    with pytest.raises(Miscompiled, match=named):
        with_layer_changed(Recording.named(name), which, change).read_back()


@each_recording
def test_zero_points_are_compared(name):
    for tensor in ("inputs", "outputs"):
        recording = Recording.named(name)
        getattr(recording.graph, tensor)[-1].zero_point ^= 1
        with pytest.raises(Miscompiled, match=r"zero[ _]point"):
            recording.read_back()


@pytest.mark.parametrize("name", ["neck_25_03", "striped_25_03"])
@pytest.mark.parametrize("seed", range(10))
def test_a_flipped_bit_in_the_weights_is_caught(name, seed):
    recording, rng = Recording.named(name), np.random.default_rng(seed)
    weights = max(CompiledNetwork.read(recording.content).constants.values(), key=len)
    content = bytearray(recording.content)
    content[content.index(weights) + rng.choice(np.flatnonzero(list(weights)))] ^= 1 << int(rng.integers(8))
    with pytest.raises(Miscompiled):
        replace(recording, content=bytes(content)).read_back()


@pytest.mark.parametrize(
    ("queue", "do", "word", "change", "which", "message"),
    [
        (READS, Do.LOAD_INPUT, 2, lambda offset: 0, 1, "reads the wrong values"),
        (READS, Do.LOAD_WEIGHTS, 2, lambda offset: offset + 4096, 0, "past the end"),
        (WRITES, Do.STORE_OUTPUT, 2, lambda offset: 0, -1, "output 0 holds the wrong values"),
        (MCE, Do.WAIT, 2, lambda count: count + 1000, 0, "never finishes"),
        (WRITES, Do.WAIT, 2, lambda count: 0, -1, "wrong values"),
        (MCE, Do.PROGRAM_MCE, 59, lambda filters: filters - 1, 0, "stripe"),
        (MCE, Do.PROGRAM_MCE, 2, lambda control: control | 1 << 30, 0, "out of its range"),
        (MCE, Do.PROGRAM_MCE, 3, lambda multipliers: 0, 0, "multipliers"),
    ],
)
def test_a_fault_in_a_command_is_caught(queue, do, word, change, which, message):
    with pytest.raises(Miscompiled, match=message):
        with_word_changed(Recording.named("striped_25_03"), queue, do, word, change, which).read_back()


def test_a_negative_size_in_wide_mode_is_caught():
    with pytest.raises(Miscompiled, match="wraps around"):
        with_word_changed(
            Recording.named("neck_25_03"), MCE, Do.PROGRAM_MCE, 53, lambda w: w | 0xFE << 24, -1
        ).read_back()


def test_swapped_outputs_and_another_variant_are_caught():
    recording = Recording.named("neck_25_03")
    for wrong in ({"output_ports": recording.output_ports[::-1]}, {"variant": Variant.of("25.03", 4, 4, None)}):
        with pytest.raises(Miscompiled):
            replace(recording, **wrong).read_back()


def test_an_unknown_command_stream_is_not_called_wrong():
    recording = Recording.named("neck_25_03")
    with pytest.raises(Unreadable):
        replace(recording, content=recording.content.replace(b"ENCS\x08", b"ENCS\x09")).read_back()


@pytest.mark.skipif("GRAPHFIX_TEST_VENDOR_TAR" not in os.environ, reason="needs Telechips' mobilenet_v2_1.4.tar")
def test_a_network_that_graphfix_did_not_make_parses():
    with tarfile.open(os.environ["GRAPHFIX_TEST_VENDOR_TAR"]) as packed:
        module = packed.extractfile(next(member for member in packed if member.name.endswith("mod.so"))).read()
    network = CompiledNetwork.read(network_in(module))
    inputs = {buffer.id: np.zeros(buffer.size, np.uint32) for buffer in network.inputs}
    steps = [
        layer.source.step for layer in Npu(network, inputs, Variant.of("25.03", 8, 2, None)).run(QUEUES) if layer.source
    ]
    assert (32, 3, 3, 3) in [step.weights.shape for step in steps]
    assert sum(np.count_nonzero(step.weights) for step in steps) > 3_000_000
