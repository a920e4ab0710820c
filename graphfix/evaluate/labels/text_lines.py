"""The true text of lines: a table with a row for each image, or a text file beside each."""

import csv
import re
from pathlib import Path

from graphfix.data.images import IMAGE_SUFFIXES, find_files
from graphfix.data.text_files import read_text
from graphfix.errors import GraphfixError
from graphfix.evaluate.labels.dataset import Dataset, Example
from graphfix.evaluate.labels.layout import ImageFinder

_ROW = re.compile(
    rf'\s*"?(.*?(?:{"|".join(map(re.escape, sorted(IMAGE_SUFFIXES)))}))"?\s*?([\t,; ])(.*)', re.IGNORECASE
)


def read_text_lines(path: Path) -> Dataset:
    """The text is all that follows the file's name and one separator, so it may hold separators itself."""
    finder, texts, is_first = ImageFinder(path), dict[Path, str](), True
    for number, line in enumerate(re.split("\r?\n", read_text(path)), 1):
        if row := _ROW.fullmatch(line):
            name, separator, text = row.groups()
            if path.suffix.lower() != ".txt" and text.strip().startswith('"'):  # As a spreadsheet quotes it.
                text = next(csv.reader([text.strip()], delimiter=separator))[0]
            if (image := finder.find(name)) and texts.setdefault(image, text.strip()) != text.strip():
                raise GraphfixError(f"{path}, line {number}: {name} already has another text.")
        elif line.strip(" \t,;") and not is_first:
            raise GraphfixError(f"{path}, line {number}: expected an image file and its text, not {line[:60]!r}.")
        is_first &= not line.strip()
    examples = [Example(image, text=texts[image]) for image in sorted(texts)]
    return Dataset(f"texts in {path}", examples, notes=finder.notes(len(examples)))


def text_beside_images(folder: Path) -> Dataset | None:
    images, examples = find_files(folder), []
    for image in images:
        if file := next((each for end in (".gt.txt", ".txt") if (each := image.with_suffix(end)).is_file()), None):
            examples.append(Example(image, text=read_text(file).strip()))
    notes = [f"Images with no text file, left out: {bare}."] if (bare := len(images) - len(examples)) else []
    return Dataset(f"texts in {folder}", examples, notes=notes) if examples else None
