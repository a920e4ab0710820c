"""The ways to replace a smooth activation. The flag, the plan file and the pass all read this list."""

from collections import ChainMap
from dataclasses import replace
from functools import partial

from graphfix.fitting.activations.base import ActivationMode
from graphfix.fitting.activations.hinge_fit import CLIP, FINE, FIT
from graphfix.fitting.activations.pieces import MOST_PIECES, typical_pieces
from graphfix.fitting.activations.plain import PLAIN

KEEP = ActivationMode(name="keep", summary="as it is", typical=None)
EXACT = replace(FIT, name="exact", summary="SiLU and hard-swish as they are if the NPU can, and otherwise fit")
AUTO = replace(FIT, name="auto", summary="for each layer, the form that is worth its cycles")

ACTIVATION_MODES = {mode.name: mode for mode in (AUTO, FIT, FINE, CLIP, PLAIN, KEEP, EXACT)}

LOOSE = {mode.name: replace(mode, name=f"loose-{mode.name}", finer=None, is_loose=True) for mode in (CLIP, FIT)}
"""By the name of the mode that is exact at the borders."""
PIECES = [
    ActivationMode(f"pieces-{times:g}", f"{times:g} ReLUs a channel", partial(typical_pieces, times), widening=times)
    for times in (1.25, 1.5, 2, 3, 4, MOST_PIECES)
]
SITE_MODES = ChainMap({mode.name: mode for mode in [*LOOSE.values(), *PIECES]}, ACTIVATION_MODES)
"""What a plan may give a single site."""
