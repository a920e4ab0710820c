"""Runs for upgrade_checkpoint.py, with the first release on its path: FOLDER, and the arguments of a `graphfix run`.

It goes as far as that release's training would start, and stores the network as driver/stored_draft.py reads it.
"""

import json
import os
import sys
import zipfile
from dataclasses import asdict
from pathlib import Path
from typing import Any, NoReturn
from unittest import mock

import numpy as np

from graphfix import cli, pipeline
from graphfix.errors import GraphfixError
from graphfix.ir.convert import to_onnx

HEAD_REASONS = {
    "decodes": "DECODES",
    "lies after the neck": "AFTER_NECK",
    "lies after the --cut": "AFTER_TENSORS",
    "is or": "CUSTOM",
}


def store(draft: Any, search: Any, path: Path) -> None:
    staged = draft.staged
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("whole.onnx", to_onnx(staged.network, annotate=True).SerializeToString())
        index = {
            "names": staged.network.ledger.names,
            "origins": staged.network.ledger.origins,
            "head": {
                name: next(reason for start, reason in HEAD_REASONS.items() if text.startswith(start))
                for name, text in staged.head.items()
            },
            "reasons": {name: asdict(reason) for name, reason in staged.placement.reasons.items()},
            "stages": [
                {
                    "name": stage.name,
                    "device": stage.device,
                    "nodes": [node.name for node in stage.network.nodes],
                    "outputs": [tensor.name for tensor in stage.network.outputs],
                }
                for stage in staged.stages
            ],
            "integer": {name: store_integers(archive, name, stage) for name, stage in draft.integer.items()},
            "passes": list(map(asdict, draft.verifier.passes)),
            "plan": asdict(draft.options.choices),
            "search": search and asdict(search),
        }
        archive.writestr("index.json", json.dumps(index))


def store_integers(archive: zipfile.ZipFile, name: str, stage: Any) -> dict[str, Any]:
    archive.writestr(f"{name}.onnx", to_onnx(stage.network).SerializeToString())
    with archive.open(f"{name}.npy", "w", force_zip64=True) as arrays:
        for each in stage.filters.values():
            for values in (each.steps, each.scales, each.bias, each.bias_scales):
                np.save(arrays, values)
    return {
        "qparams": {tensor: [grid.scale, grid.zero_point] for tensor, grid in stage.grids.items()},
        "bits": {tensor: each.bits for tensor, each in stage.filters.items()},
        "notes": stage.notes,
        "levels": stage.levels,
        "keeps_scales": False,
    }


def main(folder: Path, words: list[str]) -> int:
    def in_place_of_training(draft: Any, checkpoint: Path, progress: Any) -> NoReturn:
        if not checkpoint.exists():
            raise GraphfixError(
                f"these arguments are of a run whose checkpoint would be {checkpoint}, and there is none"
            )
        store(draft, build.call_args.args[2], folder / "network")
        (folder / "checkpoint").write_bytes(os.fsencode(checkpoint))
        raise SystemExit(0)

    with (
        mock.patch("graphfix.train.job.version", return_value="0.1.0"),
        mock.patch("graphfix.steps.recovered", in_place_of_training),
        mock.patch.object(pipeline, "compile_cpu_stages"),
        mock.patch.object(pipeline, "find_vendor"),
        mock.patch.object(pipeline, "_build", wraps=pipeline._build) as build,
    ):
        return cli.main(["run", *words])


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2:]))
