"""The ways to replace a smooth activation. The flag, the plan file and the pass all read this list."""

from dataclasses import replace

from graphfix.fitting.activations.base import ActivationMode
from graphfix.fitting.activations.hinge_fit import CLIP, FINE, FIT
from graphfix.fitting.activations.plain import PLAIN

KEEP = ActivationMode(name="keep", summary="as it is", typical=None)
EXACT = replace(FIT, name="exact", summary="SiLU and hard-swish as they are if the NPU can, and otherwise fit")

ACTIVATION_MODES = {mode.name: mode for mode in (FIT, FINE, CLIP, PLAIN, KEEP, EXACT)}
