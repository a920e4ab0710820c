"""Tells, before the long work, what would stop a build or its library."""

import shlex

from graphfix.data.arrays import names_in
from graphfix.driver.draft import Recipe
from graphfix.driver.source import Source
from graphfix.errors import GraphfixError
from graphfix.ir.input_values import setting_that_sizes_layers
from graphfix.partition.refusals import not_deployable
from graphfix.partition.rewriting import into_stages


def refuse_unfixed_settings(source: Source) -> None:
    if len(source.inputs) == 1 or not (sized := setting_that_sizes_layers(source.network())):
        return
    (node, setting), values = sized, "VALUE"
    if source.calib is not None and setting.name in names_in(source.calib):
        first = source.given([spec for spec in source.inputs if spec.name == setting.name]).used[0]
        values = ",".join(f"{value:g}" for value in first[setting.name].ravel())
    raise GraphfixError(
        f"input {setting.name!r} decides the size of the layers after node {node.name!r}, and an NPU needs fixed "
        f"sizes; fix its value, as in --input-value {shlex.quote(f'{setting.name}={values}')}"
    )


def what_deploy_would_refuse(source: Source, recipe: Recipe) -> list[str]:
    whole, target = source.network(), recipe.target
    if not not_deployable(whole, {node.name for node in whole.nodes}, target):
        return []
    staged = into_stages(source.sketch(target, recipe.options.cut), target)  # The passes may remove them.
    return [
        f"`graphfix deploy` will refuse node {staged.network.provenance.origin(node)!r}: {why}"
        for node, why in not_deployable(staged.network, staged.reasons, target)
    ]
