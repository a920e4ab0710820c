"""Completes the manifest of a build of version 0.1, which left some facts to its report."""

import json
from pathlib import Path
from typing import Any

from graphfix.data.preprocess import Preprocess


def from_its_report(folder: Path, preprocessing: dict[str, Any]) -> dict[str, Any]:
    """The fields to lay over the manifest's."""
    try:
        report = json.loads((folder / "report.json").read_bytes())
        status, data, verdict = str(report["status"]), report["calibration"], report.get("verdict") or {}
        origin, judged_on = data["origin"], max(data["held_back"], verdict.get("images", 0))
        text = verdict.get("text") or f"its agreement with the source is {min(report['agreement'].values()):.3f}"
    except (OSError, AttributeError, KeyError, TypeError, ValueError):
        return {"verdict": "its report.json is missing, or does not say what it keeps"}
    if status == "ok" and not report.get("accuracy") and (origin == "generated" or judged_on < 2):
        status, text = "unmeasured", "it was checked on generated images, or on one sample"
    fields: dict[str, Any] = {"status": status, "verdict": text, "calibration": {"origin": origin}}
    if origin == "arrays" and preprocessing == json.loads(json.dumps(vars(Preprocess()))):
        fields["preprocessing"] = None  # The default was written whether or not anyone had said it.
    return fields
