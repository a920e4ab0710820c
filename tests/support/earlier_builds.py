"""Makes a build look as commit d487a1f wrote it."""

import json
from dataclasses import asdict

from graphfix import Preprocess

_ADDED = "status verdict task sample estimated_cycles asked calibration versions compiled_by sha256"


def as_earlier(folder):
    manifest = json.loads((folder / "manifest.json").read_bytes())
    manifest = {key: value for key, value in manifest.items() if key not in _ADDED.split()}
    manifest["preprocessing"] = manifest["preprocessing"] or asdict(Preprocess())
    (folder / "manifest.json").write_text(json.dumps(manifest))
    return folder
