"""Finds the source node that a tensor of a stage's file stands for."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from graphfix.backends.ports import StageEntry
from graphfix.errors import GraphfixError


def source_layers(nodes: Iterable[Mapping[str, Any]]) -> dict[str, str]:
    """By tensor, from a report's nodes."""
    return {tensor: node["source"] for node in nodes for tensor in node.get("outputs", ())}


def stored_source_layers(build: Path) -> dict[str, str]:
    """Empty if the build's report does not say."""
    path = build / "report.json"
    try:
        return source_layers(json.loads(path.read_bytes())["nodes"] if path.exists() else [])
    except (OSError, AttributeError, KeyError, TypeError, ValueError) as error:
        raise GraphfixError(f"the build's {path.name} is damaged: {error}") from error


def layer_of(tensor: str, entry: StageEntry, sources: Mapping[str, str]) -> str:
    """Or else the tensor's own name. One that quantizing or writing added is named after a tensor or a source node."""
    ports = {port.port: port.name for port in entry.outputs} if entry.has_ports else {}
    port, slash, rest = tensor.partition("/")
    name = (ports.get(port) or port) + slash + rest
    stem, nodes = name, set(sources.values())
    while stem and stem not in sources and stem not in nodes:
        stem = stem.rpartition("/")[0]
    return sources.get(stem, stem or name)
