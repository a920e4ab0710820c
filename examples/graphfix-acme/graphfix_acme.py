"""An imaginary NPU, the Acme Lite: it has no LeakyRelu, at most 512 channels a layer, and its own loader."""

import struct
import zlib
from dataclasses import dataclass, replace
from pathlib import Path

import graphfix as gf

WIDEST_LAYER = 512


@dataclass(frozen=True)
class LeakyToRelu(gf.Rewrite):
    """Replace a LeakyRelu of gentle slope with Relu. Outputs change."""

    name = "leaky-to-relu"
    fidelity = gf.Fidelity.APPROXIMATE
    pattern = gf.op("LeakyRelu", "x")
    steepest: float = 0.125

    def rewrite(self, match: gf.Match, build: gf.Builder) -> gf.Tensor:
        slope = match.node.attrs.get("alpha", 0.01)
        if abs(slope) > self.steepest:
            match.decline(f"a slope of {slope:g} is too steep to drop")
        return build.op("Relu", match["x"])


def _wide_layer(node: gf.Node) -> gf.Violation | None:
    channels = node.outputs[0].shape[1]
    return gf.Violation(f"{channels} channels", f"at most {WIDEST_LAYER}") if channels > WIDEST_LAYER else None


NO_LEAKY_RELU = gf.Rule(
    code="AC101",
    name="leaky-relu",
    origin="driver",
    summary="The Acme Lite has no LeakyRelu.",
    ops=("LeakyRelu",),
    check=lambda node: gf.Violation("LeakyRelu", "Relu or Clip"),
    fix=LeakyToRelu.name,
)
WIDE_LAYERS = gf.Rule(
    code="AC102",
    name="wide-layer",
    origin="driver",
    summary=f"A convolution has at most {WIDEST_LAYER} output channels.",
    ops=("Conv",),
    check=_wide_layer,
)


class AcmeBackend(gf.TfliteBackend):
    """The board's loader takes an int8 TFLite file behind a header. A real back end would run its compiler here."""

    name = "acme"

    def compile(self, file: Path, destination: Path, tools: gf.Toolchain) -> gf.Compilation:
        model, image = file.read_bytes(), file.with_suffix(".acme")
        header = struct.pack("<4s3I", b"ACME", int(self.settings["cores"]), len(model), zlib.crc32(model))
        image.write_bytes(header + model)
        return gf.Compilation(image.name, "compiled", f"packed for {self.settings['cores']} cores")


def acme_lite(options: gf.Options) -> gf.Target:
    base = gf.base_target("ethos-n78", replace(options, silu="clip") if options.silu == "fit" else options)
    return gf.Target(
        name="acme-lite",
        description="Acme Lite, an imaginary NPU",
        rules=[*base.rules, NO_LEAKY_RELU],
        prepare=base.prepare,
        passes=[LeakyToRelu(), *base.passes],
        backend=AcmeBackend({"cores": "2"}),
        ignored_options=("macs", "tvmc"),
    )
