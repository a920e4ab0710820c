"""Hands each NPU stage to the target's own compiler."""

from __future__ import annotations

import shlex
from dataclasses import dataclass
from pathlib import Path

from graphfix.backends.cpu_library import Step
from graphfix.backends.tvmc import compile_stage, find_tvmc, tvmc_arguments
from graphfix.options import Options
from graphfix.targets.base import Target


@dataclass(frozen=True)
class Vendor:
    target: Target
    options: Options
    tvmc: list[str] | None

    @classmethod
    def find(cls, target: Target, options: Options) -> Vendor:
        """Fails now, not after calibration, if the user names a compiler that is not there."""
        return cls(target, options, find_tvmc(options.tvmc) if target.compiler == "tvm-ethos-n" else None)

    def compile(self, source: Path, destination: Path) -> Step:
        """`source` is in the staging folder; a command for the user names the `destination` that it moves to."""
        result, settings, host = (
            source.with_suffix(".tar").name,
            self.target.compiler_options,
            self.options.host,
        )
        if self.target.compiler != "tvm-ethos-n":
            return Step(source.name, "skipped", "this target names no compiler that graphfix drives")
        if self.tvmc is None:
            arguments = tvmc_arguments(str(destination / source.name), str(destination / result), settings, host)
            command = shlex.join(["TOPHUB_LOCATION=NONE", "tvmc", *arguments])
            return Step(result, "skipped", "this step did not run: no --tvmc or GRAPHFIX_TVMC", command)
        compile_stage(self.tvmc, source, settings, host, self.options.tvmc_timeout)
        return Step(
            result,
            "compiled",
            f"1 Ethos-N function and no CPU kernel, for {'this host' if host == 'native' else host}",
        )
