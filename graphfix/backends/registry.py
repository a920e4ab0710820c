"""Finds a back end by its name: for `Target(compiler=...)`, and for a stored build."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from graphfix.backends.base import Backend
from graphfix.backends.board import BoardBackend
from graphfix.backends.ethos_n import EthosNBackend, SdkBackend, TvmcBackend
from graphfix.backends.float16 import Float16Backend
from graphfix.backends.ports import StageEntry
from graphfix.backends.tensorrt import TensorRtBackend
from graphfix.backends.tflite.backend import TfliteBackend
from graphfix.backends.vela import VelaBackend
from graphfix.config import plugins
from graphfix.config.messages import suggestion
from graphfix.errors import GraphfixError

BackendFactory = Callable[[Mapping[str, str]], Backend]
"""Takes the settings."""

BACKENDS: dict[str, BackendFactory] = {
    kind.name: kind
    for kind in (TfliteBackend, EthosNBackend, TvmcBackend, SdkBackend, VelaBackend, Float16Backend, TensorRtBackend)
}
KIT_BACKEND: BoardBackend = EthosNBackend()
"""A self-test kit names none."""


def named_backend(name: str | None, settings: Mapping[str, str]) -> Backend | None:
    if name in BACKENDS:
        return BACKENDS[name](settings)
    entry = plugins.named("backends", name) if name else None
    return None if entry is None else plugins.load(entry)(settings)


def stored_backend(
    record: Mapping[str, Any],
    stages: Sequence[StageEntry],
    target: str,
    options: Mapping[str, Any],
    release: str | None,
) -> Backend:
    """The one that wrote a build, from its manifest. Without that one, TFLite and ONNX files still run."""
    if not record and target == "ethos-n78":  # The first builds recorded none.
        part = TvmcBackend.for_part(options.get("tops", 8), options.get("ple_ratio", 2), options.get("sram"))
        return replace(part, release=release)
    if backend := named_backend(record.get("name"), record.get("settings", {})):
        return replace(backend, release=release) if isinstance(backend, EthosNBackend) else backend
    files = [stage.file for stage in stages if stage.device != "cpu"]
    for suffix, kind in ((".tflite", TfliteBackend), (".onnx", Float16Backend)):
        if all(file.endswith(suffix) for file in files):
            return kind()
    raise GraphfixError(f"{files[0]} needs the back end {record.get('name')!r}; install the plug-in that has it")


def tflite_reader(backend: Backend) -> TfliteBackend:
    """What reads and simulates its TFLite files, which a plug-in may write with a class of its own."""
    return backend if isinstance(backend, TfliteBackend) else TfliteBackend()


def description(backend: Backend | None) -> dict[str, Any]:
    """In the four words by which a `Target` can name its back end."""
    by_channel = isinstance(backend, TfliteBackend) and backend.forms.deconvs_by_channel
    return {
        "compiler": backend and backend.name,
        "compiler_options": backend.settings if backend else {},
        "deconv_scales": "channel" if by_channel else "tensor",
        "float16_opset": backend.opset if isinstance(backend, Float16Backend) else None,
    }


BACKEND_FIELDS = tuple(description(None))


def described_backend(
    compiler: str | None, compiler_options: Mapping[str, str], deconv_scales: str, float16_opset: int | None
) -> Backend:
    if (named := named_backend(compiler, compiler_options)) is None and compiler is not None:
        raise GraphfixError(f"unknown compiler {compiler!r}; {suggestion(compiler, BACKENDS, 'None names none')}")
    if float16_opset is not None:
        return replace(named if isinstance(named, Float16Backend) else Float16Backend(), opset=float16_opset)
    if named is None or isinstance(named, Float16Backend):
        named = EthosNBackend()  # Such a target is most often an Ethos-N that the user compiles for by hand.
    if isinstance(named, TfliteBackend):
        return replace(named, forms=replace(named.forms, deconvs_by_channel=deconv_scales == "channel"))
    return named
