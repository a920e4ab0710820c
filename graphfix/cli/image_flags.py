"""The preprocessing flags, shared by every command that reads images."""

import argparse
from dataclasses import fields, replace

from graphfix.cli.printing import warn
from graphfix.data.preprocess import FITS, Preprocess
from graphfix.errors import GraphfixError


def add_image_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("images", "Each pixel (0-255) becomes (pixel * scale - mean) / std.")
    group.add_argument("--fit", choices=FITS, help="how an image is sized to the input (default: letterbox)")
    group.add_argument("--scale", help="1/255 (the default), 0.00392 or 255 all mean the same; 1 keeps 0-255")
    group.add_argument("--mean", nargs="+", metavar="N", help="one number or three (default: 0)")
    group.add_argument("--std", nargs="+", metavar="N", help="one number or three (default: 1)")
    group.add_argument("--bgr", action=argparse.BooleanOptionalAction, help="the model takes BGR, not RGB")


def preprocess_from(args: argparse.Namespace, base: Preprocess | None = None) -> Preprocess | None:
    """`base`, with each flag that was given laid over it. With none, it is `base` itself."""
    given = {f.name: value for f in fields(Preprocess) if (value := getattr(args, f.name)) is not None}
    if "scale" in given:
        given["scale"] = _scale(str(given["scale"]))
    for name in given.keys() & {"mean", "std"}:
        given[name] = _numbers(name, given[name])
    return replace(base or Preprocess(), **given) if given else base


def warn_if_overruled(args: argparse.Namespace, own: Preprocess | None) -> None:
    """The flags may come from a settings file that was written for `run`, so they are not refused."""
    if own and preprocess_from(args, own) != own:
        warn(f"the image flags are ignored: the build is calibrated for {own.describe()}")


def _scale(text: str) -> float:
    top, slash, bottom = text.partition("/")
    try:
        value = float(top or 1) / float(bottom) if slash else float(text)
    except (ValueError, ZeroDivisionError):
        raise GraphfixError(f"--scale takes a number such as 1/255, 0.00392 or 255, not {text!r}.") from None
    return 1 / value if value > 1 else value


def _numbers(name: str, given: object) -> tuple[float, ...]:
    text = " ".join(map(str, given)) if isinstance(given, list | tuple) else str(given)
    try:
        return tuple(float(word) for word in text.strip("[]()").replace(",", " ").split())
    except ValueError:
        raise GraphfixError(f"--{name} takes one number or three, such as 0.485,0.456,0.406, not {text!r}.") from None
