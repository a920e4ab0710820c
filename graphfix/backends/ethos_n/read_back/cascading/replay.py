"""Runs a command stream on labels, command by command."""

from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from graphfix.backends.ethos_n.compiled_network import CompiledNetwork
from graphfix.backends.ethos_n.read_back.cascading.layer_engine import PleLayer
from graphfix.backends.ethos_n.read_back.cascading.mac_engine import MacLayer
from graphfix.backends.ethos_n.read_back.cascading.memory import Dram, Sram
from graphfix.backends.ethos_n.read_back.cascading.queues import fed_by, in_running_order
from graphfix.backends.ethos_n.read_back.cascading.stream import MCE, PLE, READS, WRITES, Do, Stream, kernel_of
from graphfix.backends.ethos_n.read_back.errors import Miscompiled
from graphfix.backends.ethos_n.read_back.labels import FIRST_COMPUTED, Shape
from graphfix.backends.ethos_n.read_back.meaning import Meaning
from graphfix.backends.ethos_n.variant import Variant

_ORDERS = ((READS, MCE, PLE, WRITES), (WRITES, PLE, MCE, READS))
"""Between them each queue gets ahead of each other one, so that a missing wait shows as stale labels."""


def replay(
    meaning: Meaning,
    network: CompiledNetwork,
    input_ports: Sequence[int],
    output_ports: Sequence[int],
    variant: Variant,
) -> None:
    inputs = {buffer.id: meaning.inputs[port] for buffer, port in zip(network.inputs, input_ports, strict=True)}
    npu = Npu(network, inputs, variant)
    for priorities in _ORDERS:
        table = np.zeros(npu.label_count + 1, np.uint32)
        table[: npu.first_label] = np.arange(npu.first_label)
        for layer in npu.run(priorities):
            layer.resolve(meaning, table, variant.sram_banks)
        meaning.check_outputs(output_ports, lambda place, shape: table.take(npu.output(place, shape), mode="clip"))  # noqa: B023


class Npu:
    def __init__(self, network: CompiledNetwork, inputs: Mapping[int, np.ndarray], variant: Variant) -> None:
        self._network, self._inputs, self._variant = network, inputs, variant
        self._stream = Stream.read(network.command_stream)
        self.first_label = self.label_count = FIRST_COMPUTED + sum(labels.size for labels in inputs.values())
        self._layers: dict[int, PleLayer] = {}
        """By agent."""
        commands: dict[tuple[int, int], list[list[int]]] = defaultdict(list)
        for command in [*self._stream.queues[MCE], *self._stream.queues[PLE]]:
            commands[command.do, command.agent].append(command.words)
        for agent in sorted(agent for do, agent in commands if do == Do.START_PLE):
            self._layers[agent] = layer = self._read_layer(agent, commands)
            self.label_count = layer.labels.stop

    def _read_layer(self, agent: int, commands: Mapping[tuple[int, int], list[list[int]]]) -> PleLayer:
        agents, variant, source = self._stream.agents, self._variant, None
        if (before := fed_by(self._stream, agent)) is not None:
            source = MacLayer(agents[before], commands[Do.PROGRAM_MCE, before], variant)
            if [engines for (engines,) in commands[Do.START_MCE, before]] != source.engines_needed:
                raise Miscompiled("a stripe is started on the wrong number of engines, or not at all")
            if agents[before][1] >> 16 != agents[agent][1] >> 16:
                raise Miscompiled("the two engines are set up for different kernels")
        layer = PleLayer(agents[agent], commands[Do.START_PLE, agent], source, self.label_count)
        if (built_for := kernel_of(layer.kernel_id)[1]) != (variant.tops, variant.ple_ratio):
            raise Miscompiled("it is for an NPU of {} TOPS and PLE ratio {}".format(*built_for))
        return layer

    def run(self, priorities: Sequence[str]) -> Iterator[PleLayer]:
        """Yields the layers in their order, each once it has finished."""
        sram, waiting, kernel = Sram(self._variant), deque(self._layers.values()), None
        self._dram = Dram(self._network, self._inputs, sram)
        for command in in_running_order(self._stream, priorities):
            if command.do == Do.START_MCE and (source := self._layers[command.agent + 1].source):
                source.run_stripe(sram)
            elif command.do == Do.MOVE_KERNEL:
                kernel = sram.find(self._layers[command.agent].kernel_address, "a kernel").content
            elif command.do == Do.START_PLE:
                if kernel != self._layers[command.agent].kernel_id:
                    raise Miscompiled("the layer engine is started with another layer's kernel")
                self._layers[command.agent].run_stripe(sram)
                while waiting and waiting[0].is_done:
                    yield waiting.popleft()
            elif command.do not in (Do.PROGRAM_MCE, Do.CONFIGURE_LINK):
                self._dram.transfer(command, self._stream.agents[command.agent])

    def output(self, place: int, shape: Shape) -> np.ndarray:
        """After a run."""
        return self._dram.buffers[self._network.outputs[place].id][: np.prod(shape)].reshape(shape)
