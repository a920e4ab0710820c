"""Pascal VOC labels: an XML file for each image."""

from pathlib import Path
from xml.etree import ElementTree

from graphfix.errors import GraphfixError
from graphfix.evaluate.labels.dataset import Example, TrueObject, finite


def read_voc_example(path: Path, image: Path) -> Example:
    try:
        root = ElementTree.parse(path).getroot()
        if root.tag.rpartition("}")[2] != "annotation":
            raise ValueError(f"its root is <{root.tag}>, not <annotation>")
        width, height = finite([_text(root, f"size/{{*}}{side}") or 0 for side in ("width", "height")])
        objects = [_true_object(element) for element in root.findall("{*}object")]
    except (OSError, ValueError, LookupError, ElementTree.ParseError) as error:
        raise GraphfixError(f"Cannot read {path} as VOC labels: {error}.") from error
    return Example(image, objects, (width, height) if width * height > 0 else None)


def _true_object(element: ElementTree.Element) -> TrueObject:
    name = _text(element, "name")
    corners = [_text(element, f"bndbox/{{*}}{tag}") for tag in ("xmin", "ymin", "xmax", "ymax")]
    if not name or not all(corners):
        raise ValueError("each object needs a name, and a bndbox with xmin, ymin, xmax and ymax")
    # VOC counts pixels from 1 and includes both ends.
    box = finite(corners) - (1, 1, 0, 0)
    if (box[2:] < box[:2]).any():
        raise ValueError(f"the box {corners} ends before it starts")
    return TrueObject(name, box, ignored=_text(element, "difficult").lower() in ("1", "true"))


def _text(element: ElementTree.Element, path: str) -> str:
    return (element.findtext("{*}" + path) or "").strip()
