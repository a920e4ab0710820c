"""Findings for programs: plain JSON, and SARIF 2.1.0."""

import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any
from urllib.parse import quote

from graphfix.linting.finding import Finding
from graphfix.linting.text import remedy
from graphfix.targets.base import Rule

_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"


def as_json(findings: Sequence[Finding]) -> str:
    return json.dumps(list(map(asdict, findings)), indent=1)


def as_sarif(findings: Sequence[Finding], rules: Sequence[Rule], failures: dict[str, str]) -> str:
    """`failures` says, by file, why it could not be checked."""
    positions = {rule.code: index for index, rule in enumerate(rules)}
    descriptions = [
        {
            "id": rule.code,
            "name": rule.name,
            "shortDescription": {"text": rule.name},
            "fullDescription": {"text": rule.summary},
            "properties": {"origin": rule.origin},
        }
        for rule in rules
    ]
    notifications = [
        {"level": "error", "message": _message(text), "locations": [_location(file)]} for file, text in failures.items()
    ]
    run = {
        "tool": {"driver": {"name": "graphfix", "version": version("graphfix"), "rules": descriptions}},
        "invocations": [{"executionSuccessful": not failures, "toolExecutionNotifications": notifications}],
        "results": [_result(finding, positions[finding.code]) for finding in findings],
    }
    return json.dumps({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}, indent=1)


def _result(finding: Finding, rule_index: int) -> dict[str, Any]:
    identity = hashlib.sha256(f"{finding.code} {finding.node}".encode()).hexdigest()
    return {
        "ruleId": finding.code,
        "ruleIndex": rule_index,
        "level": finding.severity,
        "message": _message(f"{finding.op} {finding.node}: {finding.message}; {remedy(finding)}"),
        "locations": [_location(finding.file or "") | {"logicalLocations": [{"name": finding.node, "kind": "node"}]}],
        "partialFingerprints": {"graphfixNode/v1": identity},
        "properties": {"origin": finding.origin, "op": finding.op, "fix": finding.fix, "macs": finding.macs},
    }


def _message(text: str) -> dict[str, str]:
    """SARIF reads [text](target) as a link, and {0} as a placeholder."""
    return {"text": re.sub(r"[\\\[\]]", r"\\\g<0>", text).replace("{", "{{").replace("}", "}}")}


def _location(file: str) -> dict[str, Any]:
    path = Path(file)
    uri = path.as_uri() if path.is_absolute() else quote(path.as_posix(), errors="surrogateescape")
    # A model has no lines, but code scanning services want one.
    return {"physicalLocation": {"artifactLocation": {"uri": uri}, "region": {"startLine": 1}}}
