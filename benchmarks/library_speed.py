"""Times a deployed detector's CPU steps beside onnxruntime and OpenCV, on one thread.

    python benchmarks/library_speed.py BUILD IMAGES

Each image is stretched to a 1280x720 NV12 frame to time the input, and run as it is for the other steps. Both sides
run once an image, straight after a simulation of the NPU, so neither finds its data in the nearest caches.
"""

import argparse
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

import graphfix  # noqa: F401 (It turns off onnxruntime's telemetry.)

# isort: split
import cv2
import numpy as np
import onnxruntime as ort
from support.c_library import Runtime

from graphfix.artifact.manifest import Manifest
from graphfix.artifact.reader import Build, Stages
from graphfix.data.images import PAD_VALUE, find_files, prepare, read_image
from graphfix.deploy.project import deploy

FRAME = (1280, 720)
CONFIDENCE = 0.25


def milliseconds(work: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    work(*arguments)
    return 1e3 * (time.perf_counter() - start)


def as_nv12(picture: np.ndarray) -> np.ndarray:
    planes = cv2.cvtColor(cv2.resize(picture, FRAME), cv2.COLOR_RGB2YUV_I420)
    planes[FRAME[1] :] = planes[FRAME[1] :].reshape(2, -1).T.reshape(-1, FRAME[0])
    return planes


class OpenCvInput:
    """Its buffers and its border are made once. Flipping a bit quantizes pixels that are divided by 255."""

    def __init__(self, build: Build) -> None:
        width, height = build.inputs[0].size
        placement = build.preprocess.placement(FRAME, (width, height))
        (left, top), size = placement.offset, np.rint(np.multiply(FRAME, placement.scale)).astype(int)
        self._rgb = np.empty((*FRAME[::-1], 3), np.uint8)
        self._input = np.full((height, width, 3), PAD_VALUE ^ 128, np.uint8)
        self._inside = self._input[int(top) : int(top) + size[1], int(left) : int(left) + size[0]]
        self._sign = np.full_like(self._inside, 128)

    def __call__(self, frame: np.ndarray) -> None:
        cv2.cvtColor(frame, cv2.COLOR_YUV2RGB_NV12, self._rgb)
        cv2.resize(self._rgb, self._inside.shape[1::-1], self._inside)
        cv2.bitwise_xor(self._inside, self._sign, self._inside)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("build", type=Path)
    parser.add_argument("images", type=Path)
    parser.add_argument("--limit", type=int)
    args = parser.parse_args()
    manifest = Manifest.read(args.build)
    stages = Stages(args.build, manifest.stages, manifest.find_backend())
    build = Build(args.build, manifest, stages)
    cv2.setNumThreads(1)
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    sessions = {s.name: ort.InferenceSession(args.build / s.file, options) for s in manifest.stages if not s.has_ports}
    opencv, ours, theirs = OpenCvInput(build), defaultdict(list), defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        deploy(args.build, project := Path(folder, "project"))
        model = Runtime.build(project, Path(folder, "runtime")).open(project)
        for index, path in enumerate(find_files(args.images)[: args.limit]):
            picture = read_image(path)
            values = {build.inputs[0].name: prepare(picture, build.inputs[0], build.preprocess)[0]}
            for stage in manifest.stages:
                if stage.name in sessions:
                    feeds = {entry.name: values[entry.name] for entry in stage.inputs}
                    theirs[stage.name].append(milliseconds(sessions[stage.name].run, None, feeds))
                values |= stages.run(stage, values)
            model.frame(picture).objects(CONFIDENCE)
            for name in sessions:
                ours[name].append(model.timings()["objects" if name == "head" else name])
            if index % 4 == 0:
                theirs["input"].append(milliseconds(opencv, as_nv12(picture)))
                frame = as_nv12(picture)
                ours["input"].append(
                    model.frame(frame[: FRAME[1]], "nv12", chroma=frame[FRAME[1] :]).timings()["input"]
                )
    print("| Step | Library, ms | Peer, ms | Times as fast |\n|---|---|---|---|")
    for name in ours:
        own, peer = (np.mean(side[name][2:]) for side in (ours, theirs))  # The first runs fault their memory in.
        print(f"| {name} | {own:.3f} | {peer:.3f} | {peer / own:.2f} |")


if __name__ == "__main__":
    main()
