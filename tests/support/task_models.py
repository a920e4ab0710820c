"""The small trained models in models/tasks, each with scenes to calibrate on and others to score on."""

import json
from functools import cached_property
from pathlib import Path

import graphfix
from graphfix.data.images import find_files
from models.draw_tasks import write_labelled

FOLDER = Path(__file__).resolve().parents[2] / "models" / "tasks"
TASKS = {
    "segmenter": ("instances", "yolo-seg", "mask AP"),
    "oriented": ("oriented", "yolo-obb", "oriented AP"),
    "scrfd": ("detection", "scrfd", "box AP"),
    "yunet": ("detection", "yunet", "box AP"),
    "semantic": ("semantic", "semantic", "mIoU"),
    "enlarger": ("image", "image", "PSNR"),
    "reader": ("text", "ctc", "lines right"),
}


class TaskModel:
    def __init__(self, name, folder):
        self.name, self.folder, self.path = name, folder, FOLDER / f"{name}.onnx"
        self.calib = write_labelled(name, folder / "calib", 96, seed=1) / "images"
        self.val = write_labelled(name, folder / "val", 60, seed=2)
        self.images = find_files(self.val / "images")

    @cached_property
    def build(self):
        options = graphfix.Options(calib_count=32)
        graphfix.compile(self.path, self.folder / "build", options, calib=self.calib, data=self.val)
        return self.folder / "build"

    @property
    def report(self):
        return json.loads((self.build / "report.json").read_bytes())
