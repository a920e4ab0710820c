"""Names the layers whose rounding matters most to the outputs, and what was done about each."""

from collections.abc import Iterable

from graphfix.ir.network import Provenance
from graphfix.quantize.stage import IntegerStage
from graphfix.report.model import LayerAtFault

_SHOWN = 6
"""Of those that harm most now, and again of those that would have."""


def layers_at_fault(stages: Iterable[IntegerStage], provenance: Provenance) -> list[LayerAtFault]:
    """The worst first, by their effect before any remedy."""
    by_stage, layers = [stage.losses for stage in stages], []
    mended = [source for source, remedies in provenance.remedies.items() if any(r.effect_before for r in remedies)]
    for source in dict.fromkeys(source for sources in [*by_stage, mended] for source in sources):
        own, remedies = [losses[source] for losses in by_stage if source in losses], provenance.remedies.get(source, [])
        activations, weights = sum(loss.activations for loss in own), sum(loss.weights for loss in own)
        plain, texts = sum(loss.plain_weights for loss in own), [remedy.text for remedy in remedies]
        if weights < plain:
            texts.append("weights were rounded jointly")
        before = max([activations, *(remedy.effect_before for remedy in remedies)]) + max(plain, weights)
        layers.append(LayerAtFault(source, _short(activations + weights), _short(before), list(dict.fromkeys(texts))))
    worst_now = sorted(layers, key=lambda layer: -layer.effect)[:_SHOWN]
    layers.sort(key=lambda layer: -layer.effect_before)
    return [layer for place, layer in enumerate(layers) if place < _SHOWN or layer in worst_now]


def _short(share: float) -> float:
    return float(f"{share:.3g}")
