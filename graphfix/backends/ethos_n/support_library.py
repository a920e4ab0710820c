"""Compiles a TFLite stage with Arm's Support Library itself, through a small client built against it."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from graphfix.backends.base import CompilerFault, StageError
from graphfix.backends.child_process import run_child
from graphfix.backends.cpu.hosts import cxx_command
from graphfix.backends.ethos_n.netlist import to_netlist
from graphfix.backends.ethos_n.sdk import Sdk
from graphfix.backends.ethos_n.stripe_config import stripe_config
from graphfix.backends.ethos_n.variant import Variant
from graphfix.backends.tflite.graph import Graph, Operator, Tensor
from graphfix.data.full_disk import DiskFull, cache_folder, named_if_full
from graphfix.data.scratch import scratch_folder
from graphfix.errors import GraphfixError

CLIENT_SOURCE = Path(__file__).with_name("client.cpp")
_BUILD_SECONDS = 300
_LABEL = "Arm's Support Library"


@dataclass(frozen=True)
class Compiled:
    content: bytes
    """The serialized network."""
    input_ports: list[int]
    """For each input buffer of the compiled network, which input of the stage it is. Likewise `output_ports`."""
    output_ports: list[int]
    input_sizes: list[int]
    """Of those buffers, in bytes."""
    output_sizes: list[int]
    origins: dict[int, Operator | Tensor]
    """What each of the library's operation ids stands for."""


@dataclass(frozen=True)
class SupportLibrary:
    client: Path

    @classmethod
    def cached(cls, sdk: Sdk) -> SupportLibrary:
        """The client is built on first use, and again when it or the SDK changes, or its file is damaged."""
        stamps = [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in sdk.files if path.exists()]
        digest = hashlib.sha256(CLIENT_SOURCE.read_bytes() + ascii(stamps).encode()).hexdigest()
        cache, stem = cache_folder(), f"ethos-n-client-{digest[:20]}"
        try:
            for client in cache.glob(f"{stem}-*"):
                if client.name == _checked_name(stem, client) and os.access(client, os.X_OK):
                    return cls(client)
                client.unlink(missing_ok=True)
            cache.mkdir(parents=True, exist_ok=True)
            with scratch_folder(cache) as folder, named_if_full(folder):
                built = cls.build(sdk, folder).client
                return cls(built.replace(cache / _checked_name(stem, built)))
        except OSError as error:
            raise GraphfixError(
                f"cannot write to the cache {cache}: {error.strerror}; set XDG_CACHE_HOME to another folder"
            ) from error

    @classmethod
    def build(cls, sdk: Sdk, folder: Path, flags: Sequence[str] = ()) -> SupportLibrary:
        client, libraries = folder.absolute() / "client", str(sdk.folder / "lib")
        command = [*cxx_command("native"), "-std=c++14", *flags, str(CLIENT_SOURCE)]
        command += ["-isystem", str(sdk.folder / "include"), "-L", libraries, "-lEthosNSupport", "-pthread"]
        command += ["-Xlinker", "-rpath", "-Xlinker", libraries, "-o", str(client)]
        try:
            run_child("the C++ compiler", command, folder, _BUILD_SECONDS)
        except DiskFull:
            raise
        except GraphfixError as error:
            raise GraphfixError(
                f"cannot build a client against {sdk.folder}, whose library must be for this computer, not for the "
                f"board: {error}"
            ) from error
        return cls(client)

    def check_version(self, sdk: Sdk, timeout: float) -> None:
        loaded = run_child(_LABEL, [str(self.client), "--version"], self.client.parent, timeout).strip()
        if loaded != sdk.version_text:
            raise GraphfixError(
                f"the headers in {sdk.folder} are of Support Library {sdk.version_text}, but the library that loads "
                f"is {loaded}; is another release in its lib/, or on LD_LIBRARY_PATH?"
            )

    def compile(self, graph: Graph, variant: Variant, folder: Path, timeout: float, *, debug: bool = False) -> Compiled:
        """Works in `folder`. With `debug`, the library also leaves its graphs there."""
        netlist = to_netlist(graph)
        (folder / "netlist.txt").write_text("\n".join(netlist.lines) + "\n", "ascii")
        (folder / "constants.bin").write_bytes(netlist.constants)
        part = f"Ethos-N78_{variant.tops}TOPS_{variant.ple_ratio}PLE_RATIO"
        command = [str(self.client), part, str(variant.sram_bytes), "netlist.txt", "constants.bin", "network.bin"]
        try:
            with stripe_config(variant) as variables:
                answer = run_child(_LABEL, [*command, "."] if debug else command, folder, timeout, variables=variables)
        except GraphfixError as error:
            if refusal := re.search(r": line (\d+) \((\w+)[^)]*\): (.*)", str(error)):
                origin = netlist.origins[int(refusal[1]) - 1]
                tensor = origin.outputs[0] if isinstance(origin, Operator) else origin
                raise StageError(f"{_LABEL} refuses a {refusal[2]}: {refusal[3]}", tensor.name) from error
            if re.search("cannot compile the network|crashed with SIG(ABRT|SEGV|FPE)", str(error)):
                raise CompilerFault(str(error)) from error
            raise

        def numbers(start: str) -> list[int]:
            return [int(number) for number in re.findall(rf"^{start} (\d+)", answer, re.MULTILINE)]

        return Compiled(
            content=(folder / "network.bin").read_bytes(),
            input_ports=numbers("input"),
            output_ports=numbers("output"),
            input_sizes=numbers(r"input \d+"),
            output_sizes=numbers(r"output \d+"),
            origins=dict(zip(numbers("call"), netlist.origins, strict=True)),
        )


def _checked_name(stem: str, client: Path) -> str:
    """It ends in the file's own checksum, so that one rename stores both."""
    return f"{stem}-{hashlib.sha256(client.read_bytes()).hexdigest()[:20]}"
