"""Prunes the demo detector, recovers it with and without labels, and scores each build on other scenes.

python benchmarks/labels.py
"""

import argparse
import sys
import tempfile
from pathlib import Path

import graphfix

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

from models.draw_shapes import TRAIN_SEED, VAL_SEED, write_labelled  # noqa: E402


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--prune", type=float, default=0.6)
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--scenes", type=int, default=1000, help="to train on")
    args = parser.parse_args()
    options = graphfix.Options(prune=args.prune, recover=args.steps, calib_count=args.scenes)
    with tempfile.TemporaryDirectory() as folder:
        train, val = Path(folder, "train"), Path(folder, "val")
        write_labelled(train, args.scenes, TRAIN_SEED)
        write_labelled(val, 400, VAL_SEED)
        for name, labels in (("without labels", None), ("with labels", train)):
            model, build = ROOT / "models/shapes_detector.onnx", Path(folder, name)
            accuracy = graphfix.compile(model, build, options, calib=train / "images", labels=labels, data=val).accuracy
            assert accuracy is not None
            print(f"{name}: {accuracy.metric} {accuracy.build:.1f} of {accuracy.source:.1f}", flush=True)


if __name__ == "__main__":
    main()
