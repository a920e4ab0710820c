"""Finds what an Ethos-N toolchain takes, by putting tiny networks through it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from graphfix.backends.base import Compilation, Toolchain
from graphfix.backends.child_process import command_line
from graphfix.backends.ethos_n import CompilingBackend, SdkBackend, TvmcBackend
from graphfix.backends.ethos_n.probes import BEYOND_TVM, CONVOLUTION, OF_DRIVER_25_03, Probe
from graphfix.backends.ethos_n.sdk import Sdk, sdk_folder
from graphfix.backends.ethos_n.tvmc import find_tvmc
from graphfix.backends.ethos_n.variant import DRIVERS, Variant
from graphfix.config.options import Options
from graphfix.config.toolchain import BILINEAR_RESIZE, OBLONG_POOL, ToolchainProfile, refuse_both_routes
from graphfix.data.scratch import scratch_folder
from graphfix.errors import GraphfixError
from graphfix.quantize.scheme import Scheme

_BEFORE_25_03 = ("22.", "23.", "24.")


@dataclass(frozen=True)
class Answer:
    summary: str
    refusal: str | None
    is_used: bool
    """Whether builds with the profile may have the form."""


@dataclass(frozen=True)
class Examination:
    location: str
    profile: ToolchainProfile
    answers: list[Answer]
    warnings: list[str]


def examine(options: Options, progress: Callable[[str, float], None]) -> Examination | None:
    """None if the options and the environment name no Ethos-N compiler."""
    refuse_both_routes(options.sdk, options.tvmc)
    folder = None if options.tvmc else sdk_folder(options.sdk)
    sdk, tvmc = (Sdk.at(folder), None) if folder else (None, find_tvmc(options.tvmc))
    if sdk is None and tvmc is None:
        return None
    Variant.of(DRIVERS[0], options.tops, options.ple_ratio, options.sram)
    backend = (SdkBackend if sdk else TvmcBackend).for_part(options.tops, options.ple_ratio, options.sram)
    tools = Toolchain(options.tvmc, options.tvmc_timeout, "native", DRIVERS[0], str(folder) if folder else None)
    backend.check(Scheme(), tools)
    probes = [*OF_DRIVER_25_03, *BEYOND_TVM]
    progress(f"trying {CONVOLUTION.summary}", 0.0)
    try:
        first = _compile(CONVOLUTION, backend, tools)
    except GraphfixError as error:
        raise GraphfixError(f"the compiler does not put even one convolution on the NPU: {error}") from error
    refusals = {}
    for done, probe in enumerate(probes, 1):
        progress(f"trying {probe.summary}", done / (len(probes) + 1))
        refusals[probe.name] = _refusal(probe, backend, tools)
    profile = _profile(sdk, first.driver, {name for name, refusal in refusals.items() if refusal is None})
    used = {*profile.forms, *(probe.name for probe in OF_DRIVER_25_03 if profile.driver == DRIVERS[-1])}
    answers = [Answer(probe.summary, refusals[probe.name], probe.name in used) for probe in probes]
    return Examination(str(folder) if folder else command_line(tvmc or []), profile, answers, first.warnings)


def _compile(probe: Probe, backend: CompilingBackend, tools: Toolchain) -> Compilation:
    graph = probe.graph()
    sample = np.random.default_rng(0).integers(-128, 128, graph.inputs[0].shape, np.int8)
    with scratch_folder() as folder:
        file = folder / f"{probe.name}.tflite"
        file.write_bytes(graph.to_bytes())
        np.savez(folder / f"{probe.name}_input.npz", input_0=sample)
        return backend.compile(file, folder, tools)


def _refusal(probe: Probe, backend: CompilingBackend, tools: Toolchain) -> str | None:
    try:
        _compile(probe, backend, tools)
    except GraphfixError as error:
        return str(error).partition(", but the plan was")[0]
    return None


def _profile(sdk: Sdk | None, release: str | None, taken: set[str]) -> ToolchainProfile:
    """That a compiler takes a form does not show that it keeps its meaning, so some are left out all the same."""
    is_newest = sdk.driver == DRIVERS[-1] if sdk else not (release or "").startswith(_BEFORE_25_03)
    driver = DRIVERS[-1] if is_newest and taken >= {probe.name for probe in OF_DRIVER_25_03} else DRIVERS[0]
    if sdk:
        return ToolchainProfile("sdk", driver, release, tuple(form for form in sdk.profile.forms if form in taken))
    # TVM swaps a pool's sides, and older libraries blend int8 as if it had no sign.
    wrong = {OBLONG_POOL} if is_newest else {OBLONG_POOL, BILINEAR_RESIZE}
    return ToolchainProfile("tvmc", driver, release, tuple(p.name for p in BEYOND_TVM if p.name in taken - wrong))
