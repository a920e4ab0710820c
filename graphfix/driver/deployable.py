"""Tells, before the long work, what would stop a build or its library."""

import shlex

from graphfix.backends.cpu.spelling import library_refusals
from graphfix.data.arrays import names_in
from graphfix.driver.draft import Recipe
from graphfix.driver.source import Source
from graphfix.errors import GraphfixError
from graphfix.ir.input_values import settings_that_size_layers
from graphfix.partition.rewriting import into_stages


def refuse_unfixed_settings(source: Source) -> None:
    for node, setting in settings_that_size_layers(source.network()) if len(source.inputs) > 1 else ():
        values = "VALUE"
        if source.calib is not None and setting.name in names_in(source.calib):
            first = source.given([spec for spec in source.inputs if spec.name == setting.name]).used[0]
            values = ",".join(f"{value:g}" for value in first[setting.name].ravel())
        raise GraphfixError(
            f"input {setting.name!r} decides the size of the layers after node {node.name!r}, and an NPU needs fixed "
            f"sizes; fix its value, as in --input-value {shlex.quote(f'{setting.name}={values}')}"
        )


def what_deploy_would_refuse(source: Source, recipe: Recipe) -> list[str]:
    whole, target = source.network(), recipe.target
    if target.backend.traits.value_bytes > 1 or not library_refusals(whole, whole.nodes):
        return []
    staged = into_stages(source.sketch(target, recipe.options.cut), target)  # The passes may remove them.
    network = staged.network
    found = library_refusals(network, (node for node in network.nodes if node.name in staged.reasons))
    return [
        f"`graphfix deploy` will refuse node {network.provenance.origins.get(name, name)!r}: {why}"
        for name, why in found.items()
    ]
