"""See what a model finds.

Draw what a model or a build finds in an image, a folder or a video. Given two, it draws them side by side.

    graphfix predict models/shapes_detector.onnx build photo.jpg
"""

from __future__ import annotations

import argparse
import io
import json
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from graphfix.cli.compared import add_model_flags, open_models, settings_of, titles
from graphfix.cli.decoder_flags import add_confidence_flag, add_decoder_flags, scoring_from
from graphfix.cli.option_flags import add_output_flag
from graphfix.cli.printing import say, tell, warn
from graphfix.errors import GraphfixError, attempt_to

if TYPE_CHECKING:
    import numpy as np

    from graphfix.report.result import Result

_USUAL_FOLDER = Path("predictions")
_PICTURE_FORMATS = {".jpg": "JPEG", ".jpeg": "JPEG", ".png": "PNG"}


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "models", nargs="+", type=Path, metavar="MODEL_OR_BUILD", help="one, or the source and its build"
    )
    parser.add_argument("source", type=Path, metavar="SOURCE", help="an image, a folder of them, or a video")
    add_output_flag(parser, "PATH", "a folder, or one .jpg, .png or .mp4 (default: predictions, or with --json none)")
    parser.add_argument("--json", action="store_true", help="print a list with an entry for each image")
    add_confidence_flag(parser, "keep objects that score above this")
    parser.add_argument(
        "--iou", type=float, metavar="I", help="suppress boxes that overlap by more (default: the decoder's)"
    )
    add_model_flags(parser, "show")
    add_decoder_flags(parser)


def run(args: argparse.Namespace) -> int:
    from graphfix.driver.predicting import predictions
    from graphfix.report.drawing import side_by_side

    if len(args.models) > 2:
        raise GraphfixError("predict takes one model or two, and then one image, folder or video")
    if not args.source.exists():
        raise GraphfixError(f"There is no file or folder {args.source}.")
    output, names, entries = args.output or (None if args.json else _USUAL_FOLDER), titles(args.models), []
    options = scoring_from(args, with_classes=True)
    with _saving(args.source, output) as save:
        models = open_models(args)
        names = [name if each.model else f"{name} (simulated)" for name, each in zip(names, models, strict=True)]
        skipped = lambda error: warn(f"{error} It was skipped.")  # noqa: E731
        for results in predictions(models, settings_of(args, models), args.source, options, args.iou, skipped):
            first, last = results[0], results[-1]
            if output:
                save(
                    first,
                    side_by_side(
                        [each.draw(name if results[1:] else "") for each, name in zip(results, names, strict=True)]
                    ),
                )
            if args.json:
                entries.append(json.dumps(last.as_dict() | ({"source": first.findings()} if results[1:] else {})))
            else:
                place = f"{first.path}" + ("" if first.frame is None else f", frame {first.frame}")
                say(
                    f"{place}: "
                    + "; ".join(f"{each.describe()}, by {name}" for each, name in zip(results, names, strict=True))
                )
    if args.json:
        print("[" + ",\n ".join(entries) + "]")
    return 0


@contextmanager
def _saving(source: Path, output: Path | None) -> Iterator[Callable[[Result, np.ndarray], None]]:
    """In a folder, each drawing has a marked name, so that it can replace none of the user's pictures."""
    from PIL import Image

    from graphfix.data.dataset_yaml import is_yaml
    from graphfix.data.video import frame_rate, is_video, video_writer
    from graphfix.driver.predicting import MARK
    from graphfix.ir.files import refuse_overwriting, write_whole

    is_one_file = (
        output is not None and bool(output.suffix) and not output.is_dir() and not (source.is_dir() or is_yaml(source))
    )
    if output and is_one_file:
        refuse_overwriting(output, source)
        if output.suffix.lower() not in (allowed := [".mp4"] if is_video(source) else list(_PICTURE_FORMATS)):
            raise GraphfixError(f"-o takes a folder, or a file that ends in {' or '.join(allowed)}, not {output}")
    written, writers = dict[Path, None](), list[Any]()

    def target(path: Path) -> Path:
        assert output is not None
        relative = path.relative_to(source) if source.is_dir() else Path(path.name)
        suffix = ".mp4" if is_video(path) else path.suffix if path.suffix.lower() in _PICTURE_FORMATS else ".png"
        place = output if is_one_file else output / relative.with_name(f"{path.stem}{MARK}{suffix}")
        while place in written:  # Two pictures may differ only in their suffixes.
            place = place.with_name(f"_{place.name}")
        with attempt_to(f"make the folder {place.parent}"):
            place.parent.mkdir(parents=True, exist_ok=True)
        written[place] = None
        return place

    def save(result: Result, picture: np.ndarray) -> None:
        assert result.path is not None
        if result.frame is None:
            place, content = target(result.path), io.BytesIO()
            Image.fromarray(picture).save(content, _PICTURE_FORMATS[place.suffix.lower()], quality=90, compress_level=1)
            write_whole(place, content.getvalue())
            return
        if not writers:
            writers.append(files.enter_context(video_writer(target(result.path), frame_rate(result.path))))
        writers[0](picture)

    with ExitStack() as files:
        yield save
    if written:
        tell(f"wrote {next(iter(written))}" if len(written) == 1 else f"wrote {len(written)} pictures to {output}")
