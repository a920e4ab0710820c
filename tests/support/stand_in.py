"""Runs a deployed library's driver runner in this process, on a stand-in for Arm's Driver Library."""

import contextlib
import ctypes
import json
from pathlib import Path

import numpy as np

from graphfix.artifact.manifest import Manifest
from graphfix.artifact.reader import Stages
from graphfix.artifact.sample import trace
from graphfix.deploy.project import deploy
from support.c_library import Runtime, cmake

FAKE_DRIVER = Path(__file__).parents[1] / "deploy" / "programs" / "fake_driver.cpp"
LINE = 64


class StandIn:
    """For a compiled build of one NPU stage, whose outputs come from the simulation."""

    def __init__(self, build, sdk, folder):
        self._folder, self._manifest = folder, Manifest.read(build)
        self._stages = Stages.checked(build, self._manifest)
        self._order = json.loads((build / "report.json").read_bytes())["compiles"][0]["buffers"]["outputs"]
        deploy(build, project := folder / "library")
        made = cmake(project, folder / "runtime", f"-DGRAPHFIX_ETHOSN_DIR={sdk}", target="graphfix_runtime")
        with contextlib.chdir(folder):
            more = "-isystem", sdk / "include", FAKE_DRIVER, "-Wl,-Bsymbolic"
            self.model = Runtime(made / "libgraphfix_runtime.a").open(project, *more)
        self._library = ctypes.CDLL(str(project / "library.so"))

    def simulate(self, feeds):
        """The next runs give the outputs for these."""
        entries = [stage for stage in self._manifest.stages if stage.name != "head"]
        (ports,) = trace(self._stages, entries, feeds).ports["npu"]
        for index, name in enumerate(self._order):
            ports[name].tofile(self._folder / f"output_{index}.bin")

    def call(self, work):
        with contextlib.chdir(self._folder):
            return work(self.model)

    def given(self):
        """What the NPU last had in its input."""
        return np.fromfile(self._folder / "input_0.bin", np.uint8)

    def reads(self, work):
        """The result of `work`, which must run the model once, the bytes of the lines that it read, and its loads."""
        self._library.watch_next_outputs()
        try:
            result = self.call(work)
        finally:
            self._library.count_reads(counts := (ctypes.c_uint64 * 2)())
        return result, LINE * counts[0], counts[1]
