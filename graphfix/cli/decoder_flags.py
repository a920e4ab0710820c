"""The flags that fill `EvalOptions`."""

import argparse
import re
from pathlib import Path

from graphfix.evaluate.options import BOX_FORMATS, MIN_CONFIDENCE, EvalOptions


def add_decoder_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("reading outputs and labels")
    group.add_argument(
        "--decoder",
        metavar="NAME",
        help="yolov8 (also YOLO11), yolov5, yolov5-raw, yolov3, yolox, yolo-pose, yolo-seg, yolo-obb, end-to-end, "
        "distances, scrfd, yunet, boxes, listed, heatmaps, classes, semantic, depth, relative-depth, inverse-depth, "
        "image, ctc, or your own module:function (default: from the outputs)",
    )
    group.add_argument("--anchors", type=numbers, metavar="W,H,...", help="of a raw YOLO, finest grid first")
    group.add_argument("--xy-scale", type=numbers, metavar="S,...", help="Darknet's scale_x_y, finest grid first")
    group.add_argument(
        "--box-format", choices=BOX_FORMATS, help="where the outputs leave it open; xywh is from the top left"
    )
    group.add_argument("--names", type=Path, metavar="FILE", help="the model's class names or characters, one a line")
    group.add_argument("--depth-scale", type=float, metavar="N", help="depth label units in a metre")


def add_confidence_flag(parser: argparse.ArgumentParser, text: str) -> None:
    parser.add_argument("--confidence", type=float, metavar="C", help=f"{text} (default: {MIN_CONFIDENCE})")


def numbers(text: str) -> tuple[float, ...]:
    return tuple(float(word) for word in re.findall(r"[^\s,;]+", text))


def scoring_from(args: argparse.Namespace, *, with_classes: bool = False) -> EvalOptions:
    names = "decoder", "anchors", "xy_scale", "names", "depth_scale", "limit", "box_format", "confidence"
    given = {name: value for name in names if (value := getattr(args, name, None)) not in (None, ())}
    return EvalOptions(**given, classes=tuple(args.classes or ()) if with_classes else ())
