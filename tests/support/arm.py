"""Arm's real Support Library, for the tests that check what it compiles."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import graphfix
from graphfix.artifact.manifest import Manifest
from graphfix.artifact.reader import read_stage
from graphfix.backends.ethos_n.arm_estimate import read_estimate
from graphfix.backends.ethos_n.read_back import read_back
from graphfix.backends.ethos_n.sdk import Sdk
from graphfix.backends.ethos_n.support_library import SupportLibrary
from graphfix.backends.ethos_n.variant import Variant

RELEASES = ("23.02", "25.03")
_SECONDS = 1800
_STRICT = ("-Wall", "-Wextra", "-Wpedantic", "-Wconversion", "-Wshadow", "-Werror")


def sdk_variable(release):
    return f"GRAPHFIX_TEST_SDK_{release.replace('.', '_')}"


def releases_for(driver):
    """Those on which a build for `--driver` must be right."""
    return RELEASES[RELEASES.index(driver) :]


def stages_of(folder):
    """A build's NPU stages, and the options that say which NPU it is for."""
    manifest = Manifest.read(folder)
    graphs = [read_stage(folder, stage) for stage in manifest.stages if stage.device == "npu"]
    return graphs, {key: manifest.options[key] for key in ("driver", "tops", "ple_ratio", "sram")}


@dataclass(frozen=True)
class Driver:
    release: str
    library: SupportLibrary

    @classmethod
    def build(cls, release, sdk, folder):
        return cls(release, SupportLibrary.build(Sdk.at(sdk.absolute()), folder, _STRICT))

    def compile(self, graph, **options):
        with tempfile.TemporaryDirectory() as folder:
            return self.library.compile(graph, _variant(options), Path(folder), _SECONDS).content

    def read_back(self, graph, **options):
        """Raises `Miscompiled` unless the compiled network is the one that `graph` means.

        Returns Arm's estimate of its cycles, which only the cascading compiler gives.
        """
        with tempfile.TemporaryDirectory() as folder:
            is_cascading = self.release != "23.02"
            compiled = self.library.compile(graph, _variant(options), Path(folder), _SECONDS, debug=is_cascading)
            read_back(graph, compiled, Path(folder) if is_cascading else None)
            return read_estimate(Path(folder), compiled.origins).cycles if is_cascading else None


def _variant(options):
    chosen = graphfix.Options(**options)
    return Variant.of(chosen.driver, chosen.tops, chosen.ple_ratio, chosen.sram)
