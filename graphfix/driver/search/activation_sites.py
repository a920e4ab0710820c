"""Each smooth activation is a site."""

from collections.abc import Iterator
from dataclasses import replace

from graphfix.driver.search.probe import Probe
from graphfix.driver.search.survey import Site, Survey
from graphfix.passes import SiluToLeakyRelu
from graphfix.passes.activations.modes import AUTO, MODES


def activation_sites(survey: Survey) -> Iterator[Site]:
    step = next((step for step in survey.recipe.target.passes if isinstance(step, SiluToLeakyRelu)), None)
    if step and survey.is_open("silu") and MODES[survey.options.silu].is_fitted:
        context = Probe(survey.source, survey.recipe, step.name).context()
        for name, choices in replace(step, mode=AUTO.name).choices(context).items():
            yield Site("activations", name, choices)
