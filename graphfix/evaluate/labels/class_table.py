"""Classification labels: a table with a row for each image."""

import csv
import re
from functools import cache
from pathlib import Path, PurePath

from graphfix.data.images import IMAGE_SUFFIXES
from graphfix.data.text_files import read_text
from graphfix.errors import GraphfixError
from graphfix.evaluate.labels.dataset import ClassKey, Dataset, Example, skim
from graphfix.evaluate.labels.layout import ImageFinder

TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
LABEL_HEADING = re.compile(r"(label|class|category|target)s?[ _-]?(id|index|idx|name)?", re.IGNORECASE)

Row = tuple[int, list[str]]  # line number, cells


def is_class_table(path: Path) -> bool:
    """Even one in the wrong encoding, so that reading it says so. Any other text file is none of our business."""
    text = skim(path)
    if not any(suffix in text.lower() for suffix in IMAGE_SUFFIXES):
        return False
    rows = [cells for _, cells in _rows(path, text) if sum(map(bool, cells)) > 1]
    # A README may mention an image, but not in most of its lines.
    return 2 * sum(_file_column(cells) is not None for cells in rows) >= max(len(rows), 1)


def read_class_table(path: Path) -> Dataset:
    rows = _rows(path, read_text(path))
    first = next((at for at, (_, cells) in enumerate(rows) if _file_column(cells) is not None), None)
    if first is None:
        raise GraphfixError(f"{path} is not a table of image file names and classes.")
    heading = rows[first - 1][1] if first else []
    file_column = _file_column(rows[first][1]) or 0
    label_column = _label_column(path, heading, rows[first][1], file_column)
    finder = ImageFinder(path)
    labels: dict[Path, ClassKey] = {}
    for number, cells in rows[first:]:
        if cells == heading:
            continue
        if _file_column(cells) != file_column or not "".join(cells[label_column : label_column + 1]):
            raise GraphfixError(f"{path}, line {number}: expected an image file and its class, not {cells}.")
        label = class_key(cells[label_column])
        if type(label) is not type(class_key(first_label := rows[first][1][label_column])):
            raise GraphfixError(
                f"{path}, line {number}: classes must be all numbers or all names, "
                f"not {first_label!r} and {cells[label_column]!r}."
            )
        if (image := finder.find(cells[file_column])) and labels.setdefault(image, label) != label:
            raise GraphfixError(f"{path}, line {number}: {cells[file_column]} already has another class.")
    examples = [Example(image, label=labels[image]) for image in sorted(labels)]
    return Dataset(f"classes in {path}", examples, numbered_as_model=True, notes=finder.notes(len(examples)))


def class_key(text: str) -> ClassKey:
    """A class number, however a spreadsheet spelled it, or else a name."""
    if re.fullmatch(r"\+?\d+([.,]0{1,2}|(\.\d+)?[eE]\+\d\d)?", text):
        return int(float(text.replace(",", ".")))
    return text


def _rows(path: Path, text: str) -> list[Row]:
    """The filled rows, split by whichever separator leaves image names in cells of their own."""
    finder = cache(lambda: ImageFinder(path))

    def split(separator: str) -> list[Row]:
        rows = []
        for number, line in enumerate(text.splitlines(), 1):
            cells = [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
            # A comment, unless an image is really named so.
            if any(cells) and (not line.lstrip().startswith("#") or finder().has(cells[0])):
                rows.append((number, cells))
        return rows

    def fitness(rows: list[Row]) -> int:
        return sum(len(cells) > 1 and _file_column(cells) is not None for _, cells in rows)

    try:
        return max(map(split, "\t;,| "), key=fitness)
    except csv.Error as error:
        raise GraphfixError(f"Cannot read {path} as a table: {error}.") from error


def _file_column(cells: list[str]) -> int | None:
    return next((at for at, cell in enumerate(cells) if PurePath(cell).suffix.lower() in IMAGE_SUFFIXES), None)


def _label_column(path: Path, heading: list[str], cells: list[str], file_column: int) -> int:
    others = [at for at, cell in enumerate(cells) if cell and at != file_column]
    if not others:
        raise GraphfixError(f"{path} gives no class for {cells[file_column]}.")
    headed = [at for at, title in enumerate(heading[: len(cells)]) if LABEL_HEADING.fullmatch(title)]
    # A column before the file name is usually a row number.
    choices = headed or [at for at in others if at > file_column] or others
    numbers = [at for at in choices if isinstance(class_key(cells[at]), int)]
    if len(numbers or choices) > 1:
        raise GraphfixError(f"Several columns of {path} could be the class: {cells}. Head just one 'label'.")
    return (numbers or choices)[0]
