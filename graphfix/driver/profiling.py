"""Estimates a build's time and memory, with no data."""

from __future__ import annotations

from dataclasses import dataclass

from graphfix.config.options import Options
from graphfix.driver.source import Source
from graphfix.errors import GraphfixError
from graphfix.ir.files import ModelSource
from graphfix.partition.delivery import delivery
from graphfix.partition.rewriting import into_stages
from graphfix.report.assemble import describe_stage
from graphfix.report.model import StageReport
from graphfix.report.profile import Profile, profile
from graphfix.targets import get_target


@dataclass(frozen=True)
class Estimate:
    target: str
    stages: list[StageReport]
    profile: Profile


def estimate(source: ModelSource, options: Options) -> Estimate:
    target = get_target(options, for_a_build=True)
    staged = into_stages(Source(source, options).rewrite(target), target)
    if not staged.npu_stages:
        raise GraphfixError(f"no part of this model can go to the {target.accelerator}; `graphfix lint` says why")
    stages = [describe_stage(stage, target) for stage in delivery(staged, target).stages]
    return Estimate(target.description, stages, profile(staged.network, staged.npu_stages, target))
