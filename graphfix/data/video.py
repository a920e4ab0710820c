"""Reads and writes videos, through PyAV."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from graphfix.data.images import MAX_PIXELS
from graphfix.data.scratch import scratch_file
from graphfix.errors import GraphfixError, attempt_to

_FORMATS = {
    **dict.fromkeys((".mp4", ".m4v", ".mov"), "mp4"),
    **dict.fromkeys((".mkv", ".webm"), "matroska"),
    **{".avi": "avi", ".mpg": "mpeg", ".mpeg": "mpeg", ".ts": "mpegts", ".wmv": "asf"},
}
"""The reader is told the format. Left to guess, it would follow a playlist to other files and hosts."""
_USUAL_RATE = Fraction(25)


def is_video(path: Path) -> bool:
    return path.suffix.lower() in _FORMATS


@contextmanager
def _using_av(action: str) -> Iterator[Any]:
    try:
        import av
    except ImportError as error:
        raise GraphfixError(f"cannot {action}: install graphfix with the extra `video`") from error
    try:
        with attempt_to(action):
            yield av
    except av.FFmpegError as error:
        raise GraphfixError(f"cannot {action}: {error.strerror}") from error


@contextmanager
def _stream(path: Path) -> Iterator[Any]:
    with (
        _using_av(f"read the video {path}") as av,
        path.open("rb") as file,
        av.open(file, format=_FORMATS[path.suffix.lower()]) as container,
    ):
        if not container.streams.video:
            raise GraphfixError(f"{path} holds no video")
        stream = container.streams.video[0]
        if stream.codec_context.width * stream.codec_context.height > MAX_PIXELS:
            raise GraphfixError(f"{path} has over {MAX_PIXELS / 1e6:.0f} megapixels, which is the limit")
        yield stream


def frame_rate(path: Path) -> Fraction:
    with _stream(path) as stream:
        rate = stream.average_rate or _USUAL_RATE
        return Fraction(rate.numerator, rate.denominator)


def read_frames(path: Path) -> Iterator[np.ndarray]:
    """Upright RGB."""
    with _stream(path) as stream:
        for frame in stream.container.decode(stream):
            yield np.ascontiguousarray(np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90)))


@contextmanager
def video_writer(path: Path, rate: Fraction) -> Iterator[Callable[[np.ndarray], None]]:
    """An MP4 file, which appears whole or not at all."""
    with _using_av(f"write {path}") as av, scratch_file(path) as partial:
        with partial.open("wb") as file, av.open(file, "w", format="mp4") as container:
            stream = container.add_stream("h264", rate.limit_denominator(1001), options={"preset": "veryfast"})

            def write(picture: np.ndarray) -> None:
                even = np.pad(picture, [(0, side % 2) for side in picture.shape[:2]] + [(0, 0)], "edge")
                if not stream.codec_context.is_open:
                    stream.codec_context.height, stream.codec_context.width = even.shape[:2]
                container.mux(stream.encode(av.VideoFrame.from_ndarray(even, "rgb24")))

            yield write
            container.mux(stream.encode())
        partial.replace(path)
