"""Puts a stage's compiled network in the model file, for TVM's runtime and for Arm's Driver Library alike."""

from collections.abc import Sequence

from graphfix.backends.board import CompiledStage
from graphfix.deploy.definition import Compiled
from graphfix.deploy.model_file import Arrays


def stored(module: CompiledStage, inputs: Sequence[int], outputs: Sequence[int], arrays: Arrays) -> Compiled:
    """`inputs` and `outputs` are the values of the stage's ports."""
    start = arrays.add(module.content)
    arguments = [inputs[port] for port in module.input_arguments] + [outputs[port] for port in module.output_arguments]
    network = start + module.network.start, len(module.network)
    buffers = [inputs[port] for port in module.input_buffers], [outputs[port] for port in module.output_buffers]
    return Compiled(module.function, start, len(module.content), arguments, *network, *buffers)
