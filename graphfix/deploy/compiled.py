"""Puts a stage's compiled network in the model file, for TVM's runtime and for Arm's Driver Library alike."""

from __future__ import annotations

from collections.abc import Sequence

from graphfix.backends.ethos_n.compiled_network import command_stream_version
from graphfix.backends.ethos_n.tvm_module import PackedModule
from graphfix.backends.ethos_n.variant import Variant
from graphfix.deploy.definition import Board, Compiled
from graphfix.deploy.model_file import Arrays
from graphfix.deploy.stored_build import StoredBuild


def stored(module: PackedModule, inputs: Sequence[int], outputs: Sequence[int], arrays: Arrays) -> Compiled:
    """`inputs` and `outputs` are the values of the stage's ports."""
    start = arrays.add(module.content)
    return Compiled(
        module.function,
        start,
        len(module.content),
        [*(inputs[port] for port in module.input_arguments), *(outputs[port] for port in module.output_arguments)],
        start + module.network.start,
        len(module.network),
        [inputs[port] for port in module.input_buffers],
        [outputs[port] for port in module.output_buffers],
    )


def board_of(build: StoredBuild) -> Board:
    """Zeros for what is not known, which `gf_open` then does not check."""
    settings, module = build.manifest.find_backend().settings, next(iter(build.modules.values()), None)
    if module is None or "tops" not in settings:
        return Board()
    variant, stream = Variant.from_settings(settings), command_stream_version(module.network_bytes) or (0, 0)
    return Board(variant.tops, variant.ple_ratio, variant.sram_bytes, *stream)
