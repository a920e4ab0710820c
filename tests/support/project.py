"""Runs `graphfix run` in this process, on a tiny model."""

import re
from dataclasses import astuple

import onnx

from support.builds import save_samples
from support.commands import graphfix
from support.graphs import Net, random_feeds


def tiny_classifier(seed=0):
    net = Net(seed)
    x = net.silu(net.conv(net.input(1, 3, 8, 8, name="image"), 8, 3))
    return net.model(net.Softmax(net.Flatten(net.conv(x, 5, 7, 2, pads=0))))


def files_in(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in sorted(folder.rglob("*")) if path.is_file()}


def without_report_checksums(files):
    """The reports hold durations."""
    pattern = rb'"report\.\w+": "\w{64}"'
    return {
        name: re.sub(pattern, b"", each) if name.endswith("manifest.json") else each for name, each in files.items()
    }


class Project:
    """A folder with a model and calibration data, and the place of its build."""

    def __init__(self, folder):
        self.folder = folder
        self.model, self.build = folder / "model.onnx", folder / "build"
        onnx.save(tiny_classifier(), self.model)
        self.calib = save_samples(folder / "calib.npz", random_feeds(tiny_classifier(), 12))

    def command(self, *words):
        """The exit code, and what was printed to each stream."""
        return astuple(graphfix(*words))

    def run(self, *flags, model=None):
        return self.command("run", model or self.model, "--calib", self.calib, "-o", self.build, *flags)

    def failure(self, *flags, model=None):
        """The one error of a run that must fail, and must leave every file as it was."""
        before = self.files()
        code, out, err = self.run(*flags, model=model)
        assert (code, out) == (2, "")
        assert self.files() == before
        return only_error(err)

    def compile_failure(self, *flags):
        """The same, where the vendor's compiler fails: the finished files are kept, in a folder of their own."""
        before = self.files()
        code, out, err = self.run(*flags)
        assert (code, out) == (2, "")
        assert {name: each for name, each in self.files()[0].items() if not name.startswith("uncompiled/")} == before[0]
        assert (self.build / "uncompiled" / "npu.tflite").is_file()
        return only_error(err)

    def files(self):
        return files_in(self.build), sorted([*self.folder.glob(".*"), *self.build.glob(".*")])


def only_error(err):
    """A line for each step may come before it."""
    *steps, line = err.splitlines()
    assert all(step.startswith("graphfix: ") and "error" not in step for step in steps)
    assert line.startswith("graphfix: error: ")
    return line
