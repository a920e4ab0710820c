"""Compiles a TFLite stage with Arm's Support Library itself, through a small client built against it."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from graphfix.backends.child_process import command_words, run_child
from graphfix.backends.ethos_n.netlist import to_netlist
from graphfix.backends.ethos_n.variant import Variant
from graphfix.backends.tflite.graph import Graph, Operator, Tensor
from graphfix.errors import GraphfixError

CLIENT_SOURCE = Path(__file__).with_name("client.cpp")
_HEADER = "include/ethosn_support_library/Support.hpp"
_BUILD_SECONDS = 300


@dataclass(frozen=True)
class Compiled:
    content: bytes
    """The serialized network."""
    input_ports: list[int]
    """For each input buffer of the compiled network, which input of the stage it is. Likewise `output_ports`."""
    output_ports: list[int]
    origins: dict[int, Operator | Tensor]
    """What each of the library's operation ids stands for."""


@dataclass(frozen=True)
class SupportLibrary:
    client: Path

    @classmethod
    def build(cls, sdk: Path, folder: Path, flags: Sequence[str] = ()) -> SupportLibrary:
        """Build the client in `folder`. `sdk` has `include/` and `lib/`, as Arm's driver stack installs them."""
        sdk, client = sdk.absolute(), folder.absolute() / "client"
        if not (sdk / _HEADER).is_file():
            raise GraphfixError(f"{sdk} does not hold Arm's Support Library: it has no {_HEADER}")
        command = [*command_words(os.environ.get("CXX", "c++")), "-std=c++14", *flags, str(CLIENT_SOURCE)]
        command += ["-isystem", str(sdk / "include"), "-L", str(sdk / "lib"), "-lEthosNSupport", "-pthread"]
        command += ["-Xlinker", "-rpath", "-Xlinker", str(sdk / "lib"), "-o", str(client)]
        run_child("the C++ compiler", command, folder, _BUILD_SECONDS)
        return cls(client)

    def compile(self, graph: Graph, variant: Variant, folder: Path, timeout: float, *, debug: bool = False) -> Compiled:
        """Works in `folder`. With `debug`, the library also leaves its graphs there."""
        netlist = to_netlist(graph)
        (folder / "netlist.txt").write_text("\n".join(netlist.lines) + "\n", "ascii")
        (folder / "constants.bin").write_bytes(netlist.constants)
        part = f"Ethos-N78_{variant.tops}TOPS_{variant.ple_ratio}PLE_RATIO"
        command = [str(self.client), part, str(variant.sram_bytes), "netlist.txt", "constants.bin", "network.bin"]
        answer = run_child("Arm's Support Library", [*command, "."] if debug else command, folder, timeout)

        def numbers(word: str) -> list[int]:
            return [int(number) for number in re.findall(rf"^{word} (\d+)", answer, re.MULTILINE)]

        origins = dict(zip(numbers("call"), netlist.origins, strict=True))
        return Compiled((folder / "network.bin").read_bytes(), numbers("input"), numbers("output"), origins)


def estimated_cycles(folder: Path) -> int | None:
    """Arm's own estimate, after a compile in `folder` with `debug`. Driver stack 23.02 gives none."""
    path = folder / "BestCombination" / "4_EstimatedBasic.dot"
    found = re.search(r"Total metric = ([\d.e+]+)", path.read_text("utf-8")) if path.exists() else None
    return round(float(found[1])) if found else None
