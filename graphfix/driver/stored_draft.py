"""The network that a checkpoint trains, as bytes: a ZIP file of ONNX models, arrays and one JSON index.

With it a run resumes without rewriting or calibrating, so it does not matter how a later release does those.
"""

import io
import json
import zipfile
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import onnx

from graphfix.config.json_file import restored
from graphfix.config.plan import Plan
from graphfix.driver.draft import Draft, Recipe
from graphfix.ir.convert import from_onnx, to_onnx
from graphfix.ir.network import Network, Provenance
from graphfix.ir.quant_params import QuantParams
from graphfix.ir.stage import Stage
from graphfix.partition.head import HeadReason
from graphfix.partition.placement import Reason
from graphfix.partition.rewriting import Staged
from graphfix.quantize.stage import IntegerStage
from graphfix.quantize.weights import IntegerConvolution
from graphfix.report.model import PassReport, Search
from graphfix.train.record import Recovery

_ARRAYS = ("steps", "scales", "bias", "bias_scales")


@dataclass(frozen=True)
class StoredDraft:
    staged: Staged
    integer: dict[str, IntegerStage]
    passes: list[PassReport]
    plan: Plan
    search: Search | None
    is_paused: bool
    """Whether its passes have stopped for the float phase."""
    recovery: Recovery | None
    """The float phase, once that is over."""
    teacher: Network | None
    late_activations: dict[str, str] | None


def to_bytes(recipe: Recipe, draft: Draft, *, is_paused: bool = False) -> bytes:
    staged, content = draft.staged, io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr("whole.onnx", to_onnx(staged.network, annotate=True).SerializeToString())
        if draft.teacher is not None:
            archive.writestr("teacher.onnx", to_onnx(draft.teacher).SerializeToString())
        networks = [staged.network, *(stage.network for stage in draft.integer.values())]
        index = {
            "names": {name: count for each in networks for name, count in each.provenance.names.items()},
            "origins": {name: origin for each in networks for name, origin in each.provenance.origins.items()},
            "in_float": staged.network.provenance.in_float,
            "head": {name: reason.name for name, reason in staged.head.items()},
            "reasons": {name: asdict(reason) for name, reason in staged.reasons.items()},
            "stages": list(map(_stage_entry, staged.stages)),
            "integer": {name: _write_integer(archive, name, stage) for name, stage in draft.integer.items()},
            "passes": list(map(asdict, draft.checks.passes)),
            "plan": asdict(recipe.options.choices),
            "search": None if recipe.search is None else asdict(recipe.search),
            "is_paused": is_paused,
            "recovery": None if draft.recovery is None else asdict(draft.recovery),
            "late_activations": draft.late_activations,
        }
        archive.writestr("index.json", json.dumps(index))
    return content.getvalue()


def from_bytes(content: bytes) -> StoredDraft:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        index = json.loads(archive.read("index.json"))
        whole = _read_network(archive, "whole", None)
        whole.provenance.names.update(index["names"])
        whole.provenance.origins.update(index["origins"])
        whole.provenance.in_float.update(index.get("in_float", {}))
        integer = {name: _read_integer(archive, name, entry, whole) for name, entry in index["integer"].items()}
        teacher = _read_network(archive, "teacher", None) if "teacher.onnx" in archive.namelist() else None
    head = {name: HeadReason[reason] for name, reason in index["head"].items()}
    reasons = {name: Reason(**reason) for name, reason in index["reasons"].items()}
    staged = Staged(whole, head, reasons, [_read_stage(entry, whole) for entry in index["stages"]])
    passes, search = restored(list[PassReport], index["passes"]), restored(Search | None, index["search"])
    recovery = restored(Recovery | None, index.get("recovery"))
    plan, is_paused = Plan(**index["plan"]), index.get("is_paused", False)
    return StoredDraft(
        staged, integer, passes, plan, search, is_paused, recovery, teacher, index.get("late_activations")
    )


def _read_network(archive: zipfile.ZipFile, stem: str, provenance: Provenance | None) -> Network:
    model = onnx.load_model_from_string(archive.read(f"{stem}.onnx"))
    network = from_onnx(model, provenance)
    positions = {node.name: position for position, node in enumerate(model.graph.node)}
    network.nodes.sort(key=lambda node: positions[node.name])  # The trained weights go by this order.
    return network


def _stage_entry(stage: Stage) -> dict[str, Any]:
    nodes, outputs = ([each.name for each in part] for part in (stage.network.nodes, stage.network.outputs))
    return {"name": stage.name, "device": stage.device, "nodes": nodes, "outputs": outputs}


def _read_stage(entry: dict[str, Any], whole: Network) -> Stage:
    nodes = {node.name: node for node in whole.nodes}
    tensors = whole.tensors() | {tensor.name: tensor for tensor in whole.outputs}
    network = whole.extract([nodes[name] for name in entry["nodes"]], [tensors[name] for name in entry["outputs"]])
    return Stage(entry["name"], entry["device"], network)


def _write_integer(archive: zipfile.ZipFile, name: str, stage: IntegerStage) -> dict[str, Any]:
    archive.writestr(f"{name}.onnx", to_onnx(stage.network).SerializeToString())
    with archive.open(f"{name}.npy", "w", force_zip64=True) as arrays:
        for conv in stage.convolutions.values():
            for field in _ARRAYS:
                np.save(arrays, getattr(conv, field))
    return {
        "qparams": {tensor: [params.scale, params.zero_point] for tensor, params in stage.qparams.items()},
        "bits": {tensor: conv.bits for tensor, conv in stage.convolutions.items()},
        "notes": stage.notes,
        "levels": stage.levels,
        "keeps_scales": stage.keeps_scales,
    }


def _read_integer(archive: zipfile.ZipFile, name: str, entry: dict[str, Any], whole: Network) -> IntegerStage:
    arrays = io.BytesIO(archive.read(f"{name}.npy"))
    convolutions = {
        tensor: IntegerConvolution(**{field: np.load(arrays) for field in _ARRAYS}, bits=bits)
        for tensor, bits in entry["bits"].items()
    }
    qparams = {tensor: QuantParams(*numbers) for tensor, numbers in entry["qparams"].items()}
    network = _read_network(archive, name, whole.provenance)
    return IntegerStage(
        network, qparams, convolutions, entry["notes"], entry["levels"], keeps_scales=entry["keeps_scales"]
    )
