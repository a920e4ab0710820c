"""Runs a build's written files beside its source. Nothing is loaded or run until it is asked for."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from graphfix.artifact import Build
from graphfix.artifact.manifest import Manifest
from graphfix.artifact.reader import Stages
from graphfix.artifact.sample import before_the_head, trace
from graphfix.backends.base import Backend
from graphfix.data.inputs import Feeds
from graphfix.driver.draft import Draft
from graphfix.driver.source import Source
from graphfix.driver.verification import agreement_on, from_npu_outputs
from graphfix.ir.network import Network


@dataclass(frozen=True)
class Simulation:
    source: Source
    draft: Draft
    folder: Path
    manifest: Manifest
    backend: Backend
    reference: Network | None
    """With the files' arithmetic, if comparisons stop short of the outputs."""

    @cached_property
    def stages(self) -> Stages:
        return Stages(self.folder, self.manifest.stages, self.backend)

    @cached_property
    def build(self) -> Build:
        return Build(self.folder, self.manifest, self.stages)

    @cached_property
    def expected(self) -> list[Feeds]:
        """For the held-back samples. Likewise `results`."""
        return self.draft.checks.expected(self.source, self.source.samples.check)

    @cached_property
    def results(self) -> list[Feeds]:
        samples, entries = self.source.samples.check, before_the_head(self.manifest)
        if self.reference is None:
            return list(map(self.build.run, samples))
        ports = [port.name for stage in entries if stage.has_ports for port in stage.outputs if port.name]
        runs = ((feeds, trace(self.stages, entries, feeds).values) for feeds in samples)
        return from_npu_outputs(self.reference, [feeds | {name: seen[name] for name in ports} for feeds, seen in runs])

    @cached_property
    def agreement(self) -> dict[str, float]:
        return self.draft.cache.under("agreement").get(lambda: agreement_on(self.source, self.expected, self.results))
