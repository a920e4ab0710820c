"""Finds the images of a dataset that is laid out for Ultralytics. Its `download` entry is never followed."""

from __future__ import annotations

import os
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, Literal

from graphfix.data.images import find_files
from graphfix.data.text_files import read_text, read_yaml
from graphfix.errors import GraphfixError

Split = Literal["train", "val"]
_FOLDERS = {"train": ("train",), "val": ("val", "valid", "validation", "test")}


def is_yaml(path: Path) -> bool:
    return path.suffix.lower() in (".yaml", ".yml")


def images_of(source: Path, split: Split) -> list[Path]:
    """Of a dataset with splits, only this one's, so that no image that is scored is calibrated on."""
    if source.is_dir():
        described = DatasetYaml.within(source)
        return (
            described.images(split) if described and described.has(split) else find_files(split_folder(source, split))
        )
    return DatasetYaml.read(source).images(split) if is_yaml(source) else [source]


def split_folder(folder: Path, split: Split) -> Path:
    """The folder itself, unless it has one for each split."""
    found = {key: [folder / name for name in names if (folder / name).is_dir()] for key, names in _FOLDERS.items()}
    return found[split][0] if all(found.values()) else folder


@dataclass(frozen=True)
class DatasetYaml:
    path: Path
    document: dict[str, Any]

    @classmethod
    def read(cls, path: Path) -> DatasetYaml:
        return cls(path, read_yaml(path))

    @classmethod
    def within(cls, folder: Path) -> DatasetYaml | None:
        return cls.read(folder / "data.yaml") if (folder / "data.yaml").is_file() else None

    def has(self, split: Split) -> bool:
        return bool(self.document.get(split))

    def places(self, split: Split) -> list[Path]:
        """Folders of images, and files that list them."""
        entries = self.document.get(split)
        entries = [entries] if isinstance(entries, str) else entries
        if not isinstance(entries, list) or not entries or not all(each and isinstance(each, str) for each in entries):
            raise GraphfixError(
                f"{self.path} needs a `{split}` entry: a folder of images, a file that lists them, or several."
            )
        return [self._place(each.replace("\\", "/"), split) for each in entries]

    def _place(self, written: str, split: Split) -> Path:
        # `path` may be from another computer, or from Ultralytics' folder of datasets. Roboflow adds a needless "../".
        root, here = Path(str(self.document.get("path", "")).replace("\\", "/")).expanduser(), self.path.parent
        places = [here / root / written, here / written.removeprefix("../")]
        places += [each / root / written for each in (Path(), Path("datasets"), Path("../datasets")) if root.name]
        if (place := next((each for each in places if each.exists()), None)) is None:
            raise GraphfixError(f"{self.path} names {written} as `{split}`, but there is no {places[0]}.")
        return place

    def images(self, split: Split) -> list[Path]:
        parts = (find_files(each) if each.is_dir() else self.listed(each)[0] for each in self.places(split))
        return list(dict.fromkeys(image for part in parts for image in part))

    def listed(self, listing: Path) -> tuple[list[Path], list[str]]:
        """The images on its lines, and the lines that name none. A path from another computer counts by its end."""
        lines = [line.strip().replace("\\", "/") for line in read_text(listing).splitlines() if line.strip()]
        found = {line: path for line in lines if (path := listing.parent / line).is_file()}
        if len(found) < len(set(lines)):
            is_within = listing.resolve().is_relative_to(self.path.parent.resolve())
            by_name = defaultdict(list)
            for path in find_files(self.path.parent if is_within else listing.parent):
                by_name[path.name.casefold()].append(path)
            for line in (line for line in lines if line not in found):
                if match := _by_its_end(listing, line, by_name[PurePosixPath(line).name.casefold()]):
                    found[line] = match
        if lines and not found:
            raise GraphfixError(f"No image that {listing} names, such as {lines[0]}, is under {listing.parent}.")
        images = (Path(os.path.normpath(found[line].absolute())) for line in lines if line in found)
        return list(dict.fromkeys(images)), [line for line in lines if line not in found]


def _by_its_end(listing: Path, line: str, paths: list[Path]) -> Path | None:
    parts = PurePosixPath(line).parts
    for length in range(2, len(parts) + 1):
        paths = [path for path in paths if path.parts[-length:] == parts[-length:]] or paths
    if len(paths) > 1:
        raise GraphfixError(f"{listing} names {line}, which could be {paths[0]} or {paths[1]}. Put its folder there.")
    return paths[0] if paths else None
