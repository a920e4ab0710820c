"""Times a deployed detector's CPU steps beside onnxruntime, on one thread.

    python benchmarks/library_speed.py BUILD IMAGES

Both sides run once an image, straight after a simulation of the NPU, so neither finds its data in the nearest caches.
frame_speed.py times the input.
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
import numpy as np
import onnxruntime as ort
from support.c_library import Runtime

from graphfix.artifact.manifest import Manifest
from graphfix.artifact.reader import Build, Stages
from graphfix.data.images import find_files, prepare, read_image
from graphfix.deploy.project import deploy

CONFIDENCE = 0.25


def milliseconds(work: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    work(*arguments)
    return 1e3 * (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("build", type=Path)
    parser.add_argument("images", type=Path)
    parser.add_argument("--limit", type=int)
    args = parser.parse_args()
    manifest = Manifest.read(args.build)
    stages = Stages(args.build, manifest.stages, manifest.find_backend())
    build = Build(args.build, manifest, stages)
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    sessions = {s.name: ort.InferenceSession(args.build / s.file, options) for s in manifest.stages if not s.has_ports}
    ours, theirs = defaultdict(list), defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        deploy(args.build, project := Path(folder, "project"))
        model = Runtime.build(project, Path(folder, "runtime")).open(project)
        for path in find_files(args.images)[: args.limit]:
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
    print("| Step | Library, ms | Peer, ms | Times as fast |\n|---|---|---|---|")
    for name in ours:
        own, peer = (np.mean(side[name][2:]) for side in (ours, theirs))  # The first runs fault their memory in.
        print(f"| {name} | {own:.3f} | {peer:.3f} | {peer / own:.2f} |")


if __name__ == "__main__":
    main()
