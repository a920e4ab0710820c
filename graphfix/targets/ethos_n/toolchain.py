"""Settles which compiler an Ethos-N build is for, and the options that follow from it."""

from __future__ import annotations

from dataclasses import replace

from graphfix.backends.ethos_n.sdk import Sdk, sdk_folder
from graphfix.config.options import Options, unchosen, was_chosen
from graphfix.config.toolchain import PRODUCT, SILU, ToolchainProfile, refuse_both_routes
from graphfix.errors import GraphfixError
from graphfix.fitting.activations import AUTO, EXACT, FIT
from graphfix.fitting.activations.base import ActivationMode


def profile_of(options: Options) -> ToolchainProfile:
    """Of settled options. With no other word, it is upstream TVM's."""
    if isinstance(options.toolchain, ToolchainProfile):
        return options.toolchain
    return ToolchainProfile("tvmc", options.driver)


def settled(options: Options) -> Options:
    """With the profile of their SDK, and each default replaced by the best that the toolchain has."""
    refuse_both_routes(options.sdk, options.tvmc)
    if isinstance(options.toolchain, ToolchainProfile):
        options = _with_profile(options, options.toolchain, "the toolchain profile")
    elif not options.tvmc and (folder := sdk_folder(options.sdk)):
        options = _with_profile(options, Sdk.at(folder).profile, f"the SDK {folder}")
    if options.gates == "npu" and PRODUCT not in profile_of(options).forms:
        raise GraphfixError("--gates npu needs a toolchain that multiplies tensors, such as --sdk with stack 25.03")
    return options if was_chosen(options.silu) else replace(options, silu=unchosen(_usual_mode(options).name))


def _usual_mode(options: Options) -> ActivationMode:
    """A low-bit network takes no pieces, and a vendor's TVM that offloads SiLU was made for it."""
    profile = profile_of(options)
    if profile.route == "sdk" or not {SILU, PRODUCT} & set(profile.forms):
        if not options.is_low_bit:
            return AUTO
        if PRODUCT not in profile.forms:
            return FIT
    return EXACT


def _with_profile(options: Options, profile: ToolchainProfile, label: str) -> Options:
    other = "tvmc" if profile.route == "sdk" else "sdk"
    if getattr(options, other):
        raise GraphfixError(f"{label} is of --{profile.route}, not of --{other}; run `graphfix doctor` with that")
    if was_chosen(options.driver) and options.driver != profile.driver:
        rules = "" if profile.release == profile.driver else f", which takes the rules of {profile.driver}"
        raise GraphfixError(
            f"--driver {options.driver} disagrees with {label}: it has driver stack "
            f"{profile.release or 'of an unknown release'}{rules}. Leave --driver out"
        )
    options = replace(options, toolchain=profile, driver=profile.driver)
    if not was_chosen(options.gates) and PRODUCT in profile.forms:
        options = replace(options, gates="npu")
    return options
