"""Times what a deployed library's Python module adds to a frame.

    python benchmarks/python_call.py BUILD IMAGES [--sdk DIR]

That is the call's time less the library's own steps. With --sdk, a stand-in for Arm's driver answers for a compiled
build of one stage. Otherwise the desktop runner computes the stages, which for a large model empties the CPU's caches.
"""

import argparse
import contextlib
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

import numpy as np
from support.c_library import Runtime
from support.c_results import python_module
from support.stand_in import StandIn

import graphfix
from graphfix.data.images import find_files, prepare, read_image
from graphfix.deploy.project import deploy


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("build", type=Path)
    parser.add_argument("images", type=Path)
    parser.add_argument("--limit", type=int, default=100)
    parser.add_argument("--sdk", type=Path, help="for the headers of Arm's Driver Library")
    args, added = parser.parse_args(), []
    pictures = list(map(read_image, find_files(args.images)[: args.limit]))
    with tempfile.TemporaryDirectory() as name:
        folder, project = Path(name), Path(name, "library")
        if args.sdk:
            build = graphfix.open_build(args.build)
            sample = {build.inputs[0].name: prepare(pictures[0], build.inputs[0], build.preprocess)[0]}
            StandIn(args.build, args.sdk, folder).simulate(sample)
        else:
            deploy(args.build, project)
            Runtime.build(project, folder / "runtime").open(project)
        (module,), (file,) = project.glob("python/*.py"), project.glob("*.gfm")
        with contextlib.chdir(folder):
            model = python_module(module).Model(file, library=project / "library.so", self_check=False)
            for picture in pictures:
                start = time.perf_counter()
                model(picture)
                added.append(1e3 * (time.perf_counter() - start) - sum(model.timings().values()))
    median, most = np.percentile(added[2:], (50, 99))
    print(f"Python adds {median:.3f} ms to a frame, and {most:.3f} ms at the 99th percentile")


if __name__ == "__main__":
    main()
