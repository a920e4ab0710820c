"""A file of accepted findings, so that only new ones are reported."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from graphfix.errors import GraphfixError, read_file
from graphfix.ir.files import write_whole
from graphfix.linting.finding import SEVERITIES, Finding, Severity, is_at_least

BASELINE_VERSION = 1


class Entry(NamedTuple):
    file: str
    """From the baseline's folder and with forward slashes, so that it holds in any checkout."""
    node: str
    code: str
    severity: Severity


@dataclass(frozen=True)
class Baseline:
    path: Path
    entries: frozenset[Entry] = frozenset()

    @classmethod
    def read(cls, path: Path) -> Baseline:
        if not path.exists():
            raise GraphfixError(f"there is no baseline {path}; make it with --update-baseline")
        try:
            content = json.loads(read_file(path))
        except ValueError as error:
            raise GraphfixError(f"{path} is not a baseline, since it is not JSON: {error}") from error
        version = content.get("version") if isinstance(content, dict) else None
        if version not in (None, BASELINE_VERSION):
            raise GraphfixError(f"{path} has version {version!r}; this graphfix reads {BASELINE_VERSION}")
        if version is None or not isinstance(content.get("findings"), list):
            raise GraphfixError(f"{path} is not a baseline: it lacks `version` or the list `findings`")
        return cls(path, frozenset(_entry(path, number, row) for number, row in enumerate(content["findings"], 1)))

    def holds(self, finding: Finding) -> bool:
        """A finding that has become graver is new."""
        entry = self._entry_for(finding)
        as_grave = (severity for severity in SEVERITIES if is_at_least(severity, finding.severity))
        return any(entry._replace(severity=severity) in self.entries for severity in as_grave)

    def updated(self, files: Iterable[str], findings: Iterable[Finding]) -> Baseline:
        """The entries of other files stay."""
        checked = set(map(self._relative, files))
        kept = {entry for entry in self.entries if entry.file not in checked}
        return Baseline(self.path, frozenset(kept | set(map(self._entry_for, findings))))

    def write(self) -> None:
        rows = ",".join(f"\n  {json.dumps(entry._asdict(), ensure_ascii=False)}" for entry in sorted(self.entries))
        # One finding a line, for diffs that can be reviewed.
        text = f'{{"version": {BASELINE_VERSION}, "findings": [{rows}\n]}}\n'
        write_whole(self.path, text.encode(errors="backslashreplace"))

    def _entry_for(self, finding: Finding) -> Entry:
        return Entry(self._relative(finding.file or ""), finding.node, finding.code, finding.severity)

    def _relative(self, file: str) -> str:
        # The file itself may be a link into a store of large files, and keeps its own name.
        return Path(
            os.path.relpath(Path(file).parent.resolve() / Path(file).name, self.path.parent.resolve())
        ).as_posix()


def _entry(path: Path, number: int, row: object) -> Entry:
    if not isinstance(row, dict) or not all(isinstance(row.get(key), str) for key in Entry._fields):
        raise GraphfixError(f"{path}: finding {number} needs the text fields {', '.join(Entry._fields)}")
    if row["severity"] not in SEVERITIES:
        raise GraphfixError(f"{path}: finding {number} has the severity {row['severity']!r}, which does not exist")
    return Entry(*(row[key] for key in Entry._fields))
