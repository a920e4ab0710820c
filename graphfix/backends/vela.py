"""The back end for the Ethos-U NPUs: Arm's Vela."""

from __future__ import annotations

import csv
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from graphfix.backends.base import Compilation, Toolchain
from graphfix.backends.child_process import command_line, run_child
from graphfix.backends.tflite.backend import TfliteBackend
from graphfix.data.scratch import scratch_folder
from graphfix.errors import GraphfixError
from graphfix.quantize.forms import Int8Forms

if TYPE_CHECKING:
    from graphfix.backends.tflite.graph import Graph

_FORMS = Int8Forms(deconvs_by_channel=True, scalar_operands=False)
_SRAM = "arena-cache-size"
"""Vela schedules for this many bytes, but takes more without a word if the feature maps need them."""


@dataclass(frozen=True)
class VelaBackend(TfliteBackend):
    """`settings` are Vela's options."""

    name = "vela"

    forms: Int8Forms = _FORMS

    @classmethod
    def for_part(
        cls, name: str, macs: int, system: str | None = None, memory: str | None = None, sram: int | None = None
    ) -> VelaBackend:
        """`sram` is in KiB.

        By Vela's estimates, a scalar Mul or Add beats a depthwise convolution on the U85, and loses on the U55.
        """
        settings = {"accelerator-config": f"{name}-{macs}"}
        if system or memory:
            chosen = {"config": "Arm/vela.ini", "system-config": system, "memory-mode": memory}
            settings |= {key: value for key, value in chosen.items() if value}
        if sram is not None:
            settings[_SRAM] = str(1024 * sram)
        return cls(settings, replace(_FORMS, scalar_operands=name == "ethos-u85"))

    def safe_forms(self, graph: Graph) -> Graph:
        """Copies each input that is concatenated. Vela then estimates YOLO11n's neck 13% faster on the U85."""
        from graphfix.backends.tflite.graph import Graph, Operator

        joined = [t for t in graph.inputs if any(reader.code == "CONCATENATION" for reader in graph.readers[t])]
        copies = {tensor: replace(tensor, name=f"{tensor.name}/copy") for tensor in joined}
        operators = [Operator("QUANTIZE", [tensor], [copy]) for tensor, copy in copies.items()]
        operators += [replace(each, inputs=[copies.get(t, t) for t in each.inputs]) for each in graph.operators]
        return Graph(operators, graph.inputs, graph.outputs)

    def compile(self, file: Path, destination: Path, tools: Toolchain) -> Compilation:
        """Fails unless every operator went to the NPU, as planned."""
        result = f"{file.stem}_vela.tflite"
        flags = [word for key, value in self.settings.items() for word in (f"--{key}", value)]
        if find_spec("ethosu") is None:
            command = command_line(["vela", str(destination / file.name), *flags, "--output-dir", str(destination)])
            detail = "this step did not run: Vela is not installed; it is the extra `vela`"
            unchecked = ["--sram was not checked, since that takes Vela"] if _SRAM in self.settings else []
            return Compilation(result, "skipped", detail, command, warnings=unchecked)
        with scratch_folder(file.parent) as folder:
            words = [sys.executable, "-P", "-m", "ethosu.vela", file.name, *flags, "--output-dir", folder.name]
            if on_cpu := cpu_operators(output := run_child("Vela", words, file.parent, tools.timeout)):
                raise GraphfixError(f"Vela left {on_cpu} operators of {file.name} on the CPU, but the plan was none")
            (summary,) = csv.DictReader(next(folder.glob("*_summary_*.csv")).read_text("utf-8").splitlines())
            step = _compiled(result, summary)
            if _SRAM in self.settings and (used := step.estimates.get("sram_bytes", 0)) > int(self.settings[_SRAM]):
                raise GraphfixError(
                    f"by Vela's figure {file.name} needs {used / 1024:,.0f} KiB of SRAM, and --sram gives "
                    f"{int(self.settings[_SRAM]) // 1024:,}; try a smaller --input-shape, or a --memory-mode that "
                    "keeps feature maps in DRAM"
                )
            (folder / result).rename(file.with_name(result))
        warnings = dict.fromkeys(re.findall(r"^Warning: *(.+)", output, re.MULTILINE))
        return replace(step, warnings=[f"Vela: {text}" for text in warnings])


def _compiled(result: str, summary: Mapping[str, str]) -> Compilation:
    cycles = round(float(summary["cycles_total"]))
    clock = round(float(summary["core_clock"]))
    estimates = {"cycles": cycles, "clock_hz": clock}
    detail = (
        f"no CPU operator; Vela estimates {cycles / 1e6:.2f} M cycles, {1e3 * cycles / clock:.2f} ms "
        f"at {clock / 1e6:g} MHz on {summary['system_config']} with {summary['memory_mode']}"
    )
    for key, text in summary.items():
        if key.endswith("_memory_used") and (kib := float(text)):
            area = key.removesuffix("_memory_used")
            estimates[f"{area}_bytes"] = round(1024 * kib)
            detail += f", {kib:,.0f} KiB of {area.replace('_', ' ')}"
    return Compilation(result, "compiled", detail, estimates=estimates, tool=f"Vela {version('ethos-u-vela')}")


def cpu_operators(output: str) -> int:
    """Vela exits 0 when it falls back to the CPU, so only its summary tells."""
    found = re.search(r"^CPU operators = (\d+)", output, re.MULTILINE)
    if found is None:
        raise GraphfixError("Vela exited 0, but did not say how many operators it left on the CPU")
    return int(found[1])
