"""Prunes each layer alone, by 10% to 90%, to find how much each can give up."""

from collections.abc import Callable

import numpy as np

from graphfix.config.options import Options
from graphfix.driver.draft import Recipe
from graphfix.driver.search.probe import Probe
from graphfix.driver.search.pruning_plan import PruningPlanner
from graphfix.driver.source import Source
from graphfix.errors import GraphfixError
from graphfix.passes import PruneChannels
from graphfix.passes.compress.prune.pruner import Pruner
from graphfix.report.sensitivity import RATIOS, LayerSensitivity
from graphfix.targets import resolve


def sweep(
    source: Source, options: Options, progress: Callable[[str, float], None], max_cycles: float | None = None
) -> list[LayerSensitivity]:
    """The next layers are refitted to each loss, as they are at the start of a recovery."""
    target = (recipe := Recipe(resolve(options))).target
    step = next((step for step in target.passes if isinstance(step, PruneChannels)), None)
    if step is None:
        raise GraphfixError(f"the target {target} does not prune with these options")
    if max_cycles and target.cost_model is None:
        raise GraphfixError(f"--max-cycles: the target {target.name} has no estimate of cycles before it is compiled")
    probe = Probe(source, recipe, step.name)
    pruner = Pruner(probe.body, source.samples.fit, step.multiple, step.criterion, refit=True)
    if not pruner.layers:
        raise GraphfixError(f"no layer of this model has more than {step.multiple} channels that are free to go")
    planner = PruningPlanner(source, recipe, step, pruner, max_cycles)
    rows, curves = [], []
    for index, layer in enumerate(pruner.layers):
        progress("sweeping the layers", index / len(pruner.layers))
        counts = sorted({layer.next_count(layer.size), *map(layer.count_after, RATIOS)} - {layer.size})
        errors = {count: probe.error(pruner.with_one_masked(index, count)) for count in counts} | {layer.size: 0.0}
        rows.append([errors[layer.count_after(ratio)] for ratio in RATIOS])
        rising = np.maximum.accumulate(list(errors.values())[::-1])[::-1]
        curves.append(np.interp(np.arange(layer.size + 1), list(errors), rising))
    ratios = planner.ratios(planner.counts(curves))
    return [LayerSensitivity(x.name, x.size, ratios[x.name], row) for x, row in zip(pruner.layers, rows, strict=True)]
