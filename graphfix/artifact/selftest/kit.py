"""`kit.json`: the tests that a self-test kit holds."""

import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

from graphfix.backends.ports import PortEntry
from graphfix.backends.tflite.graph import Tensor
from graphfix.config.json_file import Format, restored

FILE_NAME = "kit.json"
_FORMAT = Format("graphfix-selftest", "the index of a self-test kit")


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
    (folder / FILE_NAME).write_text(_FORMAT.text({"tests": list(map(asdict, tests))}), "utf-8")


def read_index(folder: Path) -> list[KitTest]:
    def parse(content: dict[str, Any]) -> list[KitTest]:
        tests = restored(list[KitTest], content["tests"])
        if not tests or not all(re.fullmatch(r"\w+", test.name) for test in tests):
            raise ValueError("it lists no tests, or one whose name is no file's stem")
        return tests

    return _FORMAT.read(folder / FILE_NAME, parse)
