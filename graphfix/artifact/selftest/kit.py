"""`kit.json`: the tests that a self-test kit holds."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

from graphfix.backends.ports import PortEntry
from graphfix.backends.tflite.graph import Tensor
from graphfix.errors import GraphfixError

FILE_NAME = "kit.json"
FORMAT = "graphfix-selftest"
FORMAT_VERSION = 1


@dataclass(frozen=True)
class KitTest:
    name: str
    """The stem of its files."""
    kind: Literal["form", "prefix"]
    subject: str
    """The form, or the source layer that the prefix ends with."""
    stage: str
    layers: list[str]
    """The source layers that a prefix holds, in running order."""
    outputs: list[PortEntry]


def ports_of(stem: str, tensors: Sequence[Tensor]) -> list[PortEntry]:
    return [
        PortEntry(None, f"{stem}_{index}", list(tensor.shape), "NHWC", tensor.params.scale, tensor.zero_point)
        for index, tensor in enumerate(tensors)
    ]


def is_kit(folder: Path) -> bool:
    return (folder / FILE_NAME).is_file()


def write_index(folder: Path, tests: list[KitTest]) -> None:
    content = {"format": FORMAT, "format_version": FORMAT_VERSION, "tests": list(map(asdict, tests))}
    (folder / FILE_NAME).write_text(json.dumps(content, indent=1, ensure_ascii=False) + "\n", "utf-8")


def read_index(folder: Path) -> list[KitTest]:
    path = folder / FILE_NAME
    try:
        content = json.loads(path.read_bytes())
        if content["format"] != FORMAT:
            raise GraphfixError(f"{path} is not the index of a self-test kit")
        if (version := content["format_version"]) != FORMAT_VERSION:
            raise GraphfixError(
                f"{path} has format version {version}; this graphfix reads {FORMAT_VERSION}. Upgrade it"
            )
        tests = [
            KitTest(**entry | {"outputs": [PortEntry(**port) for port in entry["outputs"]]})
            for entry in content["tests"]
        ]
        if not tests or not all(re.fullmatch(r"\w+", test.name) for test in tests):
            raise ValueError("it lists no tests, or one whose name is no file's stem")
    except OSError as error:
        raise GraphfixError(f"cannot read {path}: {error.strerror}") from error
    except (KeyError, TypeError, ValueError) as error:
        raise GraphfixError(f"{path} is damaged: {error}") from error
    return tests
