"""Chooses the compiler for a stored build."""

from __future__ import annotations

from graphfix.artifact.manifest import Manifest
from graphfix.backends.base import Backend, Toolchain
from graphfix.backends.ethos_n import CompilingBackend, SdkBackend, TvmcBackend
from graphfix.backends.ethos_n.sdk import sdk_folder
from graphfix.config.toolchain import refuse_both_routes
from graphfix.errors import GraphfixError


def compiler_for(manifest: Manifest, tools: Toolchain) -> Backend:
    """Arm's Support Library takes all that upstream TVM does, so a build for that can go either way."""
    backend, profile = manifest.find_backend(), manifest.options.get("toolchain")
    refuse_both_routes(tools.sdk, tools.tvmc)
    if not isinstance(backend, CompilingBackend):
        if tools.sdk:
            raise GraphfixError(f"--sdk is for the Ethos-N78, and this build is for {manifest.target}")
        return backend
    route = profile.get("route") if isinstance(profile, dict) else None
    if route == "sdk" and tools.tvmc:
        raise GraphfixError("this build has forms for Arm's Support Library; give --sdk, or build again with --tvmc")
    if route == "sdk" or tools.sdk or (route is None and not tools.tvmc and sdk_folder(None)):
        return SdkBackend(backend.settings)
    return TvmcBackend(backend.settings)
