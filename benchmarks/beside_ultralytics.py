"""Sets graphfix beside Ultralytics, which must be installed. It needs an export with its metadata.

    python benchmarks/beside_ultralytics.py predict MODEL.onnx IMAGES
    python benchmarks/beside_ultralytics.py val BUILD data.yaml
    python benchmarks/beside_ultralytics.py masks BUILD IMAGES

`predict` gives the largest differences between the two predictors' objects, and `val` both scores of a build. `masks`
times each image's ten best masks on one thread: in the C library, and by both of Ultralytics' functions.
"""

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
os.environ |= {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "YOLO_VERBOSE": "false"}

import graphfix

# isort: split
import numpy as np
import torch
from support.builds import predictor_of
from support.c_library import Runtime
from ultralytics import YOLO
from ultralytics.utils import ops

from graphfix.data.images import find_files, prepare, read_image
from graphfix.deploy.project import deploy
from graphfix.evaluate.decoders.anchors import suppress
from graphfix.evaluate.scoring import evaluate

MASKS = 10


def predict(model: Path, images: list[Path]) -> None:
    results, offsets, overlaps, unmatched = graphfix.predict(model, images), [], [], 0
    peer = YOLO(model)
    for result in results:
        ours, (theirs,) = result.prediction, peer(np.ascontiguousarray(result.picture[..., ::-1]), retina_masks=True)
        unmatched += abs(len(ours.scores) - len(theirs))
        for at, row in enumerate(theirs.boxes.data.numpy() if len(ours.scores) else ()):
            distances = np.abs(ours.boxes - row[:4]).max(1) + 1e6 * (ours.classes != row[5])
            offsets.append(distances[own := int(distances.argmin())])
            if ours.keypoints is not None:
                offsets[-1] = max(
                    offsets[-1], np.abs(ours.keypoints[own, :, :2] - theirs.keypoints.xy[at].numpy()).max()
                )
            if ours.masks is not None:
                first, second = ours.mask(own).whole(result.size), theirs.masks.data[at].numpy() > 0
                overlaps.append((first & second).sum() / (first | second).sum())
    print(f"{len(offsets)} objects, and {unmatched} that only one finds")
    print(f"pixels apart: {np.percentile(offsets, [50, 99, 100]).round(3)} at the median, 99th percentile and most")
    if overlaps:
        print(f"mask IoU: {np.percentile(overlaps, [50, 1, 0]).round(4)} at the median, 1st percentile and least")


def val(folder: Path, data: Path) -> None:
    build = graphfix.open_build(folder)
    (ours,) = evaluate([build], data, build.preprocess)
    with tempfile.TemporaryDirectory() as runs:
        theirs = YOLO(folder / "model.onnx").val(data=data, imgsz=max(build.inputs[0].size), plots=False, project=runs)
    print("graphfix eval:", {name: round(value, 1) for name, value in ours.metrics.items()})
    print("yolo val:", {name: round(100 * float(value), 1) for name, value in theirs.results_dict.items()})


def masks(folder: Path, images: list[Path]) -> None:
    torch.set_num_threads(1)
    predictor, times = predictor_of(graphfix.open_build(folder)), []
    with tempfile.TemporaryDirectory() as scratch:
        deploy(folder, project := Path(scratch, "project"))
        library = Runtime.build(project, Path(scratch, "runtime")).open(project)
        for picture in map(read_image, images):
            if len(found := library.frame(picture).objects(0.001).boxes[:MASKS]) < MASKS:
                continue
            for index in range(MASKS):
                library.mask(index)
            times.append([library.timings()["masks"] + library.timings()["head"]])
            feeds = {predictor.input.name: prepare(picture, predictor.input, predictor.preprocess)[0]}
            tables = predictor.decoder.read(predictor.outputs(feeds), predictor.info)
            rows = suppress(tables.boxes, tables.scores, 0.001, 0.7, is_multi_label=True)[0][:MASKS]
            maps, weights = torch.tensor(tables.maps), torch.tensor(tables.details[rows])
            for function, boxes, shape in (
                (ops.process_mask_native, found, picture.shape[:2]),
                (
                    lambda *given: ops.process_mask(*given, upsample=True),
                    tables.boxes[rows],
                    predictor.input.size[::-1],
                ),
            ):
                corners, start = torch.tensor(boxes, dtype=torch.float32), time.perf_counter()
                function(maps, weights, corners, shape)
                times[-1].append(1e3 * (time.perf_counter() - start))
    ours, native, usual = np.mean(times[2:], 0)  # The first runs fault their memory in.
    print(f"library {ours:.2f} ms, process_mask_native {native:.2f} ms, process_mask {usual:.2f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("what", choices=["predict", "val", "masks"])
    parser.add_argument("model", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--limit", type=int)
    args = parser.parse_args()
    if args.what == "val":
        val(args.model, args.data)
    else:
        (predict if args.what == "predict" else masks)(args.model, find_files(args.data)[: args.limit])


if __name__ == "__main__":
    main()
