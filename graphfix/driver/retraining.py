"""Hands the rewritten graph to the user's own training in PyTorch, and takes it back."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

import onnx

from graphfix.config.options import Options
from graphfix.data.samples import load_samples
from graphfix.errors import GraphfixError
from graphfix.ir.convert import from_onnx, to_onnx
from graphfix.ir.files import ModelSource, load
from graphfix.ir.normalize import normalize
from graphfix.ir.runtime import input_specs
from graphfix.partition.rewriting import rewrite
from graphfix.targets import get_target
from graphfix.train import require_torch

if TYPE_CHECKING:
    import torch


def to_torch(
    source: ModelSource,
    options: Options | None = None,
    *,
    calib: str | os.PathLike[str] | None = None,
    head: bool = True,
) -> torch.nn.Module:
    """The rewritten float graph, whose parameters are the weights and biases before the CPU head.

    It takes the model's inputs in order, in batches of any size, and gives its output or a tuple of them.
    With `head=False` it stops where the CPU head starts, which for a detector is before decoding.
    """
    require_torch("to_torch")
    from graphfix.train.module import GraphModule, has_weights, leading_part, runnable_part

    options = options or Options()
    model = normalize(load(source), options.input_shapes)
    folder = None if calib is None else Path(calib)
    data = load_samples(folder, input_specs(model), options.preprocess, count=options.calib_count, seed=options.seed)
    rewritten = rewrite(from_onnx(model), get_target(options), options.cut, data.fit)
    whole = rewritten.network
    body = [node for node in whole.nodes if node.name not in rewritten.head]
    part = runnable_part(whole, rewritten.head) if head else leading_part(whole, body)
    return GraphModule(part, {node.name for node in body if has_weights(node)}, whole)


def from_torch(module: torch.nn.Module) -> onnx.ModelProto:
    """The graph of a module from `to_torch`, with its present weights. Give it to `compile`."""
    require_torch("from_torch")
    from graphfix.train.module import GraphModule

    if not isinstance(module, GraphModule):
        raise GraphfixError(f"from_torch takes the module that to_torch gave, not a {type(module).__name__}")
    return to_onnx(module.trained_network())
