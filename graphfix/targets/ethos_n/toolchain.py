"""Settles which compiler an Ethos-N build is for, and the options that follow from it."""

from graphfix.backends.ethos_n.sdk import Sdk, sdk_folder
from graphfix.config.board_times import BoardTimes
from graphfix.config.options import ResolvedOptions
from graphfix.config.toolchain import PRODUCT, SILU, ToolchainProfile, refuse_both_routes
from graphfix.errors import GraphfixError
from graphfix.targets.host import RUNNERS


def for_the_toolchain(options: ResolvedOptions) -> ResolvedOptions:
    """With the profile of their SDK, and each open option set to the best that the toolchain has."""
    refuse_both_routes(options.sdk, options.tvmc)
    if isinstance(options.toolchain, ToolchainProfile):
        options = _with_profile(options, options.toolchain, "the toolchain profile")
    elif not options.tvmc and (folder := sdk_folder(options.sdk)):
        options = _with_profile(options, Sdk.at(folder).profile, f"the SDK {folder}")
    if options.gates == "npu" and PRODUCT not in options.profile.forms:
        raise GraphfixError("--gates npu needs a toolchain that multiplies tensors, such as --sdk with stack 25.03")
    if isinstance(times := options.board_times, BoardTimes) and times.runner in RUNNERS:
        options = options.filling(runner=times.runner)
    return options.filling(silu=_usual_mode(options))


def _usual_mode(options: ResolvedOptions) -> str:
    """A low-bit network takes no pieces, and a vendor's TVM that offloads SiLU was made for it."""
    profile = options.profile
    if profile.route == "sdk" or not {SILU, PRODUCT} & set(profile.forms):
        if not options.is_low_bit:
            return "auto"
        if PRODUCT not in profile.forms:
            return "fit"
    return "exact"


def _with_profile(options: ResolvedOptions, profile: ToolchainProfile, label: str) -> ResolvedOptions:
    other = "tvmc" if profile.route == "sdk" else "sdk"
    if getattr(options, other):
        raise GraphfixError(f"{label} is of --{profile.route}, not of --{other}; run `graphfix doctor` with that")
    if options.is_chosen("driver") and options.driver != profile.driver:
        rules = "" if profile.release == profile.driver else f", which takes the rules of {profile.driver}"
        raise GraphfixError(
            f"--driver {options.driver} disagrees with {label}: it has driver stack "
            f"{profile.release or 'of an unknown release'}{rules}. Leave --driver out"
        )
    if profile.route == "sdk":  # A deconvolution is the form that every TVM offloads, and a resize is faster.
        options = options.filling(resize="keep")
    return options.filling(toolchain=profile, driver=profile.driver, gates="npu" if PRODUCT in profile.forms else "cpu")
