"""Where images lie in relation to their labels."""

import unicodedata
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path, PurePosixPath

from graphfix.data.images import find_files
from graphfix.errors import GraphfixError

IMAGE_FOLDERS = ("images", "JPEGImages", "rgb")
LABEL_FOLDERS = ("labels", "Annotations", "annotations")
_ROLES = {name.lower() for name in IMAGE_FOLDERS + LABEL_FOLDERS}


def twin_folders(folder: Path) -> tuple[Path, Path]:
    """The image folder and the label folder, given either of them or the folder that holds both."""
    images, labels = (
        next((folder / name for name in names if (folder / name).is_dir()), None)
        for names in (IMAGE_FOLDERS, LABEL_FOLDERS)
    )
    if images or labels:
        return images or folder, folder
    parts = folder.absolute().parts
    # Each of data/images, data/images/val and data/images/val/day has a twin.
    for position in range(len(parts) - 1, max(len(parts) - 4, 0), -1):
        is_images = parts[position] in IMAGE_FOLDERS
        if is_images or parts[position] in LABEL_FOLDERS:
            for name in LABEL_FOLDERS if is_images else IMAGE_FOLDERS:
                if (twin := Path(*parts[:position], name, *parts[position + 1 :])).is_dir():
                    return (folder, twin) if is_images else (twin, folder)
    return folder, folder


def pairing_key(path: Path, root: Path) -> tuple[str, ...]:
    """The same for images/a/1.jpg and labels/a/1.txt."""
    *folders, _ = path.relative_to(root).parts
    return *(_composed(name) for name in folders if name.lower() not in _ROLES), _composed(path.stem)


def _composed(name: str) -> str:
    """macOS stores an accented letter as two characters, and most editors write it as one."""
    return unicodedata.normalize("NFC", name)


def _parts(path: str | Path) -> tuple[str, ...]:
    return PurePosixPath(_composed(str(path)).replace("\\", "/")).parts or ("",)


def files_by_key(root: Path, suffixes: Collection[str]) -> dict[tuple[str, ...], Path]:
    return {pairing_key(path, root): path for path in find_files(root, suffixes)}


class ImageFinder:
    """Finds the images that a label file names, though its paths may come from another computer."""

    def __init__(self, label_file: Path) -> None:
        self._label_file = label_file
        self._folder = label_file.absolute().parent
        in_label_folder = self._folder.name.lower() in _ROLES and not find_files(self._folder)
        self.root = self._folder.parent if in_label_folder else self._folder
        self._by_name = defaultdict(list)
        for path in find_files(self.root):
            self._by_name[_composed(path.name).casefold()].append(path)
        self._missing: list[str] = []

    def has(self, written: str) -> bool:
        """Whether an image's path ends in just this."""
        parts = _parts(written)
        return any(_parts(path)[-len(parts) :] == parts for path in self._by_name.get(parts[-1].casefold(), []))

    def find(self, written: str) -> Path | None:
        parts = _parts(written.strip())
        matches = self._by_name.get(parts[-1].casefold(), [])
        if len(matches) > 1:
            beside = _parts(self._folder.joinpath(*parts))
            matches = [path for path in matches if _parts(path) == beside] or matches
            for length in range(2, len(parts) + 1):
                matches = [path for path in matches if _parts(path)[-length:] == parts[-length:]] or matches
        if len(matches) > 1:
            # instances_val.json goes with the folder val.
            matches = [path for path in matches if path.parent.name in self._label_file.stem] or matches
        if len(matches) > 1:
            raise GraphfixError(
                f"{self._label_file} names {written}, which could be {matches[0]} or {matches[1]}. "
                "Put the folder in its file names."
            )
        if not matches:
            self._missing.append(written)
        return matches[0] if matches else None

    def notes(self, found: int) -> list[str]:
        if not found:
            example = f", such as {self._missing[0]}," if self._missing else ""
            raise GraphfixError(f"No image that {self._label_file} names{example} is under {self.root}.")
        if not self._missing:
            return []
        return [f"Labelled images not found and left out: {len(self._missing)}, such as {self._missing[0]}."]
