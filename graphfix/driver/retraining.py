"""Hands the rewritten graph to the user's own training in PyTorch, and takes it back."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

import onnx

from graphfix.config.options import Options
from graphfix.driver.source import Source
from graphfix.errors import GraphfixError
from graphfix.ir.convert import to_onnx
from graphfix.ir.cores import using_jobs
from graphfix.ir.files import ModelSource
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
    model = Source(source, options, calib)
    with using_jobs(options.jobs):
        rewritten = model.rewrite(get_target(options), options.cut)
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
