"""Builds real models, scores the delivered files, and prints one Markdown row for each.

    python benchmarks/zoo.py ZOO [MODEL...] [FLAG...]

Flags go to `graphfix run`. Calibration uses coco_calib, which holds none of the scored images. A model with no
labels is scored against its own float predictions on coco_val, and one with no decoder only by agreement.
"""

import argparse
import contextlib
import io
import json
import sys
from dataclasses import dataclass
from pathlib import Path

import onnx

from graphfix import cli

IMAGENET = "--mean 0.485,0.456,0.406 --std 0.229,0.224,0.225"
ANCHORS = "--anchors 12,18,37,49,52,132,115,74,119,199,243,238 --xy-scale 1.05,1.1"
SECOND_METRICS = ("box AP50", "abs rel")
COLUMNS = (
    "Model, NPU share, NPU stages, Vendor compile, Cycles, Agreement, Metric, Float, Build, Also, Size, Steps, "
    "Kept, Estimated, Status, Warnings"
)


@dataclass(frozen=True)
class Entry:
    flags: str = ""
    data: str | None = "coco_val"


ZOO = {
    "yolo11n": Entry(),
    "yolo11n_dynamic": Entry("--input-shape 1,3,640,640", None),
    "yolo11n_pose": Entry(),
    "yolov5n": Entry(),
    "yolox_nano": Entry("--bgr --scale 1"),
    "yolov3_mobilenetv2_nano": Entry(f"--fit stretch {ANCHORS}"),
    "simplepose_nano": Entry(f"--fit crop {IMAGENET}"),
    "efficientnet_lite0": Entry("--fit crop --scale 1 --mean 127 --std 128", "imagenet_sample"),
    "resnet18": Entry(f"--fit crop {IMAGENET}", "imagenet_sample"),
    "resnet50": Entry(f"--fit crop {IMAGENET}", "imagenet_sample"),
    "mobilenetv2_qdq": Entry(f"--fit crop {IMAGENET}", None),
    "tcmonodepth_small": Entry("--fit stretch --scale 1 --decoder inverse-depth"),
    "nanodet_m_320": Entry("--bgr --scale 1 --mean 103.53,116.28,123.675 --std 57.375,57.12,58.395"),
    "yolov5lite_e": Entry("--fit stretch --anchors 10,13,16,30,33,23,30,61,62,45,59,119,116,90,156,198,373,326"),
    "yolo26n_int8": Entry(),
    "yolov8n_seg_int8": Entry(),
    "deeplabv3_mnv2": Entry("--fit stretch --mean 0.5 --std 0.5"),
    "selfie_seg_nhwc": Entry("--fit stretch"),
    "ppocr_cls_mobilenetv3": Entry("--fit stretch --bgr --mean 0.5 --std 0.5 --input-shape 1,3,48,192", None),
}


def model_path(zoo: Path, name: str, cache: Path) -> Path:
    if not name.startswith("resnet"):
        return zoo / "models" / f"{name}.onnx"
    if not (path := cache / f"{name}.onnx").exists():
        from timm_resnet import timm_resnet

        cache.mkdir(parents=True, exist_ok=True)
        onnx.save(timm_resnet(name), path)
    return path


def graphfix(*words: object) -> tuple[int, str]:
    with contextlib.redirect_stdout(io.StringIO()) as output:
        return cli.main(list(map(str, words))), output.getvalue()


def row(name: str, report: dict) -> str:
    stages = sum(stage["device"] == "npu" for stage in report["stages"])
    accuracy, cycles = report["accuracy"], report.get("estimated_cycles")
    others, size = accuracy["others"] if accuracy else {}, report["size"]
    cells = [
        name,
        f"{report['npu_mac_share']:.2%}",
        stages,
        ", ".join(sorted({step["status"] for step in report["compiles"]})),
        f"{cycles / 1e6:.2f} M" if cycles else "",
        f"{min(report['agreement'].values()):.3f}",
        *([accuracy["metric"], f"{accuracy['source']:.1f}", f"{accuracy['build']:.1f}"] if accuracy else [""] * 3),
        next((f"{name} {a:.3g} to {b:.3g}" for name, (a, b) in others.items() if name in SECOND_METRICS), ""),
        f"{(size['packed_bytes'] or size['parameters']) / (4 * size['source_parameters']):.1%}" if size else "",
        report["recovery"]["steps"] if report["recovery"] else "",
        f"{accuracy['build'] / accuracy['source']:.1%}" if accuracy else "",
        "" if (kept := report["verdict"]["kept"]) is None else f"{kept:.1%}",
        report["status"],
        len(report["warnings"]),
    ]
    return "| " + " | ".join(map(str, cells)) + " |"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0], allow_abbrev=False)
    parser.add_argument("zoo", type=Path)
    parser.add_argument("models", nargs="*", default=list(ZOO), metavar="MODEL", help="default: all")
    parser.add_argument("--builds", type=Path, default=Path("build/zoo"))
    parser.add_argument("--no-score", action="store_true")
    args, run_flags = parser.parse_known_args()
    print(f"| {COLUMNS.replace(',', ' |')} |")
    failures = 0
    for name in args.models:
        entry, folder = ZOO[name], args.builds / name
        data = ["--data", args.zoo / "data" / entry.data] if entry.data and not args.no_score else []
        paths = [model_path(args.zoo, name, args.builds), "--calib", args.zoo / "data" / "coco_calib", "-o", folder]
        status, _ = graphfix("run", *paths, *entry.flags.split(), *data, *run_flags)
        failures += status != 0
        is_written = status != cli.ERROR and folder.exists()
        print(row(name, json.loads((folder / "report.json").read_bytes())) if is_written else f"| {name} | failed |")
        sys.stdout.flush()
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
