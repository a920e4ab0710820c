"""Scores a deployed detector's `run_model` beside `open_build`, or with --pose, the example of two models.

python benchmarks/library_accuracy.py BUILD LABELS [--pose BUILD]
"""

import argparse
import sys
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

import numpy as np
from support import builds
from support.c_library import as_ppm, call, cmake, parse_objects

import graphfix
from graphfix.deploy.project import deploy
from graphfix.evaluate.decoders.anchors import MIN_SCORE
from graphfix.evaluate.labels.discover import find_labels
from graphfix.evaluate.predictions import Objects
from graphfix.evaluate.predictor import Predictor
from graphfix.evaluate.with_labels import score_with_labels

EXAMPLE = Path(__file__).resolve().parents[1] / "examples" / "detect_then_pose"
PERSON, CONFIDENCE, JOINTS = 0, 0.25, 17


def predictor_of(folder: Path) -> Predictor:
    return builds.predictor_of(graphfix.open_build(folder))


def detect_then_pose(detector: Predictor, pose: Predictor, picture: np.ndarray) -> Objects:
    found = detector.on_picture(picture)
    kept = (found.classes == PERSON) & (found.scores > CONFIDENCE)
    people = [pose.on_person(picture, box) for box in found.boxes[kept]]
    scores = found.scores[kept] * [person.scores[0] for person in people]
    keypoints = np.reshape([person.keypoints for person in people], (-1, JOINTS, 3))
    return Objects(found.boxes[kept], scores, found.classes[kept], keypoints)


def score(args: argparse.Namespace, predict: Callable[[np.ndarray], Objects]) -> float:
    scored = predictor_of(args.build)
    scored.on_picture = predict
    if args.pose:
        scored.kind = "keypoints"
        scored.blank_prediction = replace(scored.blank_prediction, keypoints=np.zeros((0, JOINTS, 3)))
    dataset = find_labels(args.labels, scored.wanted)
    metrics = score_with_labels(scored, dataset, dataset.examples, graphfix.EvalOptions(), lambda: None).metrics
    return next(iter(metrics.values()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("build", type=Path)
    parser.add_argument("labels", type=Path)
    parser.add_argument("--pose", type=Path, metavar="BUILD")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder, detector = Path(name), predictor_of(args.build)
        deploy(args.build, folder / "detector", "detector")
        if args.pose:
            deploy(args.pose, folder / "pose", "pose")
            settings = [f"-D{each.upper()}={folder / each}" for each in ("detector", "pose")]
            command = [cmake(EXAMPLE, folder / "out", *settings) / "detect_then_pose"]
            pose = predictor_of(args.pose)
            in_python = score(args, lambda picture: detect_then_pose(detector, pose, picture))
        else:
            command = [cmake(folder / "detector", folder / "out") / "run_model", "--confidence", MIN_SCORE]
            in_python = score(args, detector.on_picture)
        in_c = score(args, lambda picture: parse_objects(call(*command, as_ppm(picture, folder / "image.ppm"))))
    print(f"AP in Python {in_python:.2f}, in C {in_c:.2f}")


if __name__ == "__main__":
    main()
