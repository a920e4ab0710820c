"""Times the C library's step from a camera frame to the input beside OpenCV, on one thread.

    python benchmarks/frame_speed.py [--frames 1280x720 1920x1080] [--input 640] [--fit letterbox]

The model is a network that copies its input. The sides take turns, each straight after a run of that network and on a
frame of its own, so neither finds its data in the nearest caches. Times are medians: of the library's own
stopwatch, and of OpenCV's CPU time.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

import graphfix

# isort: split
import cv2
import numpy as np
from support.builds import build
from support.c_library import Model, Runtime
from support.graphs import Net

from graphfix.data.images import PAD_VALUE
from graphfix.deploy.project import deploy

CONVERSIONS = {
    "nv12": cv2.COLOR_YUV2RGB_NV12,
    "nv21": cv2.COLOR_YUV2RGB_NV21,
    "yuyv": cv2.COLOR_YUV2RGB_YUYV,
    "uyvy": cv2.COLOR_YUV2RGB_UYVY,
    "rgb": None,
    "bgr": None,
}


class OpenCvInput:
    """Its buffers and its border are made once. Flipping a bit quantizes pixels that are divided by 255."""

    def __init__(self, kind: str, frame_size: tuple[int, int], side: int, preprocess: graphfix.Preprocess) -> None:
        placement = preprocess.placement(frame_size, (side, side))
        (left, top), size = placement.offset, np.rint(np.multiply(frame_size, placement.scale)).astype(int)
        self._kind, self._rgb = kind, np.empty((*frame_size[::-1], 3), np.uint8)
        self.input = np.full((side, side, 3), PAD_VALUE ^ 128, np.uint8)
        self._inside = self.input[int(top) : int(top) + size[1], int(left) : int(left) + size[0]]
        self._sign = np.full_like(self._inside, 128)

    def __call__(self, frame: np.ndarray) -> None:
        if (conversion := CONVERSIONS[self._kind]) is not None:
            frame = cv2.cvtColor(frame, conversion, self._rgb)
        cv2.resize(frame, self._inside.shape[1::-1], self._inside)
        if self._kind == "bgr":
            cv2.cvtColor(self._inside, cv2.COLOR_BGR2RGB, self._inside)
        cv2.bitwise_xor(self._inside, self._sign, self._inside)


def copying_model(folder: Path, side: int, preprocess: graphfix.Preprocess) -> Model:
    net = Net()
    x = net.input(1, 3, side, side)
    model = net.model(net.Conv(x, np.ones((3, 1, 1, 1)), group=3))
    extremes = np.random.default_rng(0).choice(np.float32([0, 1]), (4, 1, 3, side, side))
    built = build(model, folder, [{x: each} for each in extremes], preprocess=preprocess)
    deploy(built.folder, project := folder / "project")
    return Runtime.build(project, folder / "runtime").open(project)


def compare(model: Model, opencv: OpenCvInput, kind: str, size: tuple[int, int], repeats: int) -> np.ndarray:
    """The milliseconds of the library and of OpenCV."""
    (width, height), has_planes = size, kind.startswith("nv")
    shape = (height * 3 // 2, width) if has_planes else (height, width, 2 if CONVERSIONS[kind] else 3)
    ours = np.random.default_rng(0).integers(100, 156, shape, np.uint8)  # No colour is outside RGB.
    theirs, tensor, times = ours.copy(), np.zeros(opencv.input.size, np.float32), []
    for _ in range(repeats):
        own = model.frame(ours[:height], kind).timings()["input"]
        start = time.thread_time()
        opencv(theirs)
        times.append((own, 1e3 * (time.thread_time() - start)))
        model.run({"input": tensor})  # The library, too, comes straight after the network.
    (copied,) = model.frame(ours[:height], kind).outputs().values()
    if np.abs(copied[0].transpose(1, 2, 0) * 255 - (opencv.input ^ 128)).max() > 2.5:
        raise SystemExit(f"The two sides make different inputs of {kind}.")
    return np.median(times, 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--frames", nargs="+", default=["1280x720", "1920x1080"], metavar="WxH", help="even sizes")
    parser.add_argument("--input", type=int, default=640, help="the side of the model's input")
    parser.add_argument("--fit", choices=("letterbox", "stretch"), default="letterbox")
    parser.add_argument("--repeats", type=int, default=101)
    args = parser.parse_args()
    cv2.setNumThreads(1)
    preprocess = graphfix.Preprocess(args.fit)
    with tempfile.TemporaryDirectory() as folder:
        model = copying_model(Path(folder), args.input, preprocess)
    print("| Format | Frame | Library, ms | OpenCV, ms | Times as fast |\n|---|---|---|---|---|")
    for text in args.frames:
        width, height = map(int, text.split("x"))
        for kind in CONVERSIONS:
            opencv = OpenCvInput(kind, (width, height), args.input, preprocess)
            own, peer = compare(model, opencv, kind, (width, height), args.repeats)
            print(f"| {kind.upper()} | {text} | {own:.3f} | {peer:.3f} | {peer / own:.1f} |")


if __name__ == "__main__":
    main()
