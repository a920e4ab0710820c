"""Arm's real Support Library, for the tests that check what it compiles."""

import struct
import tempfile
from dataclasses import dataclass
from pathlib import Path

import graphfix
from graphfix.artifact.manifest import Manifest
from graphfix.artifact.reader import read_stage
from graphfix.backends.ethos_n.arm_estimate import read_estimate
from graphfix.backends.ethos_n.compiled_network import CompiledNetwork
from graphfix.backends.ethos_n.read_back import read_back
from graphfix.backends.ethos_n.sdk import Sdk
from graphfix.backends.ethos_n.support_library import SupportLibrary
from graphfix.backends.ethos_n.variant import CASCADING_PARTS, Variant
from support.direct_forms import SDK_25_03

RELEASES = ("23.02", "25.03")
_SECONDS = 1800
_AGENT_BYTES, _MAP_STREAMERS = 48, (0, 5)
_STRICT = ("-Wall", "-Wextra", "-Wpedantic", "-Wconversion", "-Wshadow", "-Werror")


def sdk_variable(release):
    return f"GRAPHFIX_TEST_SDK_{release.replace('.', '_')}"


def releases_for(driver):
    """Those on which a build for `--driver` must be right."""
    return RELEASES[RELEASES.index(driver) :]


def options_in_turn(seed):
    """Every variant that both stacks have, for tvmc with either and for the library itself."""
    tops, ratio = CASCADING_PARTS[seed // 6 % len(CASCADING_PARTS)]
    routes = [{"driver": "23.02"}, {"toolchain": SDK_25_03, "silu": "exact"}, {"driver": "25.03", "resize": "keep"}]
    return {"tops": tops, "ple_ratio": ratio} | routes[seed // 2 % 3]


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
            content = self.library.compile(graph, _variant(options), Path(folder), _SECONDS).content
        return content if self.release == "23.02" else _with_zero_padding(content)

    def read_back(self, graph, **options):
        """Raises `Miscompiled` unless the compiled network is the one that `graph` means.

        Returns Arm's estimate of its cycles, which only the cascading compiler gives.
        """
        with tempfile.TemporaryDirectory() as folder:
            is_cascading = self.release != "23.02"
            compiled = self.library.compile(graph, _variant(options), Path(folder), _SECONDS, debug=is_cascading)
            read_back(graph, compiled.content, compiled.input_ports, compiled.output_ports, _variant(options))
            return read_estimate(Path(folder), compiled.origins).cycles if is_cascading else None


def _with_zero_padding(content):
    """25.03 leaves the two bytes after a map streamer's buffer id as they were on the stack, so they can vary."""
    content, header = bytearray(content), content.index(CompiledNetwork.read(content).command_stream) + 16
    first, count = struct.unpack_from("<2I", content, header + 4)
    for agent in range(header + first, header + first + count * _AGENT_BYTES, _AGENT_BYTES):
        if content[agent] in _MAP_STREAMERS:
            content[agent + 6 : agent + 8] = bytes(2)
    return bytes(content)


def _variant(options):
    chosen = graphfix.Options(**{"driver": RELEASES[0]} | options)
    return Variant.of(chosen.driver, chosen.tops, chosen.ple_ratio, chosen.sram)
