"""Whether a stored build is fit to be delivered."""

from pathlib import Path

from graphfix.artifact.manifest import Manifest
from graphfix.artifact.reader import stage_path
from graphfix.backends.board import BoardBackend
from graphfix.backends.ports import StageEntry
from graphfix.errors import GraphfixError

_STATUSES = {"collapsed": "has COLLAPSED, and must not be shipped", "degraded": "lost much accuracy"}


def status_warnings(manifest: Manifest) -> list[str]:
    if manifest.status == "ok":
        return []
    return [f"the build {_STATUSES.get(manifest.status, 'is unmeasured')}: {manifest.verdict}"]


def refuse_miscompiled(
    folder: Path, manifest: Manifest, stage: StageEntry, release: str | None, remedy: str = ""
) -> None:
    """`release` is the driver stack that compiles the stage. One that is not known may be any."""
    backend = manifest.find_backend()
    if isinstance(backend, BoardBackend) and (forms := backend.miscompiled_by(stage_path(folder, stage), release)):
        raise GraphfixError(forms[0] + remedy)
