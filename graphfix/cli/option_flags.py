"""The flags that fill `Options`. Each defaults to None, which means "not given"."""

import argparse
import re
from contextlib import suppress
from dataclasses import fields
from pathlib import Path
from typing import Any

from graphfix.cli.image_flags import add_image_flags, preprocess_from
from graphfix.cli.printing import warn
from graphfix.config.modes import SILU_MODES
from graphfix.config.options import Options, ResolvedOptions, choices, flag

_DEFAULTS = ResolvedOptions()
_BY_TARGET = {"silu": "auto on an Ethos-N", "gates": "npu if the Ethos-N toolchain can", "resize": "keep with --sdk"}


def _add(group: Any, name: str, text: str, **settings: Any) -> None:
    default = getattr(_DEFAULTS, name)
    suffix = f" (default: {default})" if default not in (None, False, ()) else ""
    if name in _BY_TARGET:
        suffix = f" (default: {_BY_TARGET[name]}, else {default})"
    if choices(name):
        settings["choices"] = choices(name)
    group.add_argument(flag(name), default=None, help=text + suffix, **settings)


def add_target_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("target")
    _add(group, "target", "the chip; `graphfix targets` lists them")
    add_sdk_flag(group)
    _add(group, "toolchain", "what `graphfix doctor` found that your Ethos-N compiler takes", metavar="FILE")
    _add(
        group,
        "driver",
        "Arm's driver stack, if neither of those two says: 23.02 or 25.03. For a Jetson, TensorRT 7.1 or 8.2",
    )
    add_variant_flags(group)
    _add(group, "macs", "a microNPU's MACs a cycle (default: 256)", type=int, metavar="N")
    _add(group, "system_config", "a microNPU's clock and memories, by their name in Vela's vela.ini", metavar="NAME")
    _add(group, "memory_mode", "where it keeps weights and maps, likewise", metavar="NAME")


def add_time_flags(parser: argparse.ArgumentParser, *, budgets: bool = False) -> None:
    group = parser.add_argument_group("frame time")
    _add(group, "clock", "the Ethos-N's, such as 800MHz (default: 1GHz)", metavar="HZ")
    _add(group, "runner", "how the board calls its Ethos-N: Arm's Driver Library, or TVM's runtime")
    _add(group, "board_times", "a profile from `graphfix board`, or what `run_model --bench` printed", metavar="FILE")
    if budgets:
        _add(
            group, "max_cycles", "build the most accurate network within so many NPU cycles, such as 3.4M", metavar="N"
        )
        _add(group, "max_ms", "the same, for the milliseconds of a whole frame", type=float, metavar="T")
        _add(group, "fps", "the same, for frames a second with two in flight", type=float, metavar="N")
        _add(group, "streams", "cameras that each need that rate", type=int, metavar="N")
    _add(group, "camera", "a frame format that the Ethos-N takes as it is, with no work for the CPU")
    _add(group, "colours", "the matrix of those frames, in video range or full")
    add_classes_flag(group, "keep only these classes, by name or number")


def add_classes_flag(group: Any, text: str) -> None:
    add_list_flag(group, "--classes", "CLASS,...", text)


def add_variant_flags(group: Any) -> None:
    _add(group, "tops", "the variant's TOPS: 1, 2, 4 or 8", type=int)
    _add(group, "ple_ratio", "the variant's PLE ratio: 2 or 4", type=int, metavar="RATIO")
    _add(
        group,
        "sram",
        "SRAM, such as 1024K or 2M (default: the variant's usual size; on a microNPU, what Vela takes)",
        type=_kibibytes,
        metavar="SIZE",
    )


def add_sdk_flag(group: Any) -> None:
    _add(group, "sdk", "Arm's Ethos-N Support Library, in include/ and lib/ (default: $GRAPHFIX_SDK)", metavar="DIR")


def add_tvmc_flags(group: Any) -> None:
    _add(group, "tvmc", "your Ethos-N tvmc (default: $GRAPHFIX_TVMC)", metavar="COMMAND")
    _add(group, "tvmc_timeout", "stop the vendor's compiler after this long", type=float, metavar="SECONDS")


def add_rewrite_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("rewriting")
    modes = "; ".join(f"{name}: {summary}" for name, summary in SILU_MODES.items())
    _add(group, "silu", f"what replaces SiLU and other smooth activations. {modes}")
    _add(group, "resize", "nearest upsampling as a deconvolution, or kept as a resize")
    _add(
        group,
        "attention",
        "for each block, the mode that is worth its time; fitted blurs; linear attention with so many features a head; "
        "on the CPU with a quarter of its keys; or exact on the CPU",
    )
    _add(
        group,
        "gates",
        "squeeze-excite and other tensor products: exact on the CPU, a fitted constant, or exact on the NPU",
    )
    _add(group, "norms", "layer, instance and group normalization: exact on the CPU, or with a fitted variance")
    _add(group, "align", "pad every convolution's outputs to a multiple of this", type=int, choices=(8, 16, 32))
    _add(group, "cut", "where the CPU head starts: late, neck, or after TENSOR,...", type=_cut)
    add_input_flags(group)
    text = "a recurrent input and the output that feeds it; repeat it for several (default: found by their shapes)"
    group.add_argument("--state", dest="states", action="append", type=_state, metavar="INPUT=OUTPUT", help=text)
    add_list_flag(group, "--passes", "PASS,...", "run these: NAME, NAME(OPTION=VALUE), or default for the target's")
    add_list_flag(group, "--skip", "PASS,...", "leave out these passes")
    _add(group, "plan", "replay the site-by-site choices in this file", metavar="FILE")


def add_compression_flags(parser: argparse.ArgumentParser, *, bits: bool = False) -> None:
    group = parser.add_argument_group("making it smaller")
    _add(group, "prune", "remove channels until this share of the parameters is gone", type=float, metavar="RATIO")
    _add(group, "prune_by", "rank filters by what they add on the calibration data, or by L1 norm")
    _add(group, "prune_for", "what RATIO is a share of")
    text = "split convolutions into depthwise and pointwise ones where that is faster"
    _add(group, "separable", text, action=argparse.BooleanOptionalAction)
    _add(group, "pointwise_groups", "group those pointwise ones, with a channel shuffle", type=int, metavar="N")
    if bits:
        _add(group, "weight_bits", "from 2 to 8", type=int, metavar="N")
        _add(group, "activation_bits", "from 2 to 8, for the outputs of ReLUs", type=int, metavar="N")
        add_list_flag(group, "--region", "REGION,...", "use those only in: encoder, decoder, or nodes like /head/*")


def add_dump_flag(group: Any) -> None:
    add_list_flag(group, "--dump-after", "PASS,...", "also save the float model after these passes, or after all")


def add_list_flag(group: Any, name: str, metavar: str, text: str) -> None:
    group.add_argument(name, action="extend", type=_items, metavar=metavar, help=text)


def add_input_flags(group: Any) -> None:
    group.add_argument(
        "--input-shape",
        dest="input_shapes",
        action="append",
        type=_input_shape,
        metavar="[NAME=]DIMS",
        help="an input's size, such as 1,3,384,640; repeat it for several inputs",
    )
    group.add_argument(
        "--input-value",
        dest="input_values",
        action="append",
        type=_input_value,
        metavar="NAME=VALUES",
        help="turn an input into a constant, such as ratio=0.5, size=480,640 or mask=mask.npy; repeat it for several",
    )


def add_calibration_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("calibration")
    group.add_argument(
        "--calib", metavar="PATH", help="a folder of images, a dataset's .yaml, or a .npy or .npz of ready inputs"
    )
    _add(group, "calib_count", "use at most this many samples", type=int, metavar="N")
    _add(group, "seed", "chooses and orders the samples", type=int, metavar="N")
    _add(group, "jobs", "threads to work with (default: one for each core)", type=int, metavar="N")
    _add(group, "cache", "reuse and keep the results of a build's phases", action=argparse.BooleanOptionalAction)
    add_image_flags(parser)


def add_build_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("quantizing and compiling")
    _add(group, "ranges", "how each activation's int8 range is chosen")
    _add(group, "symmetric", "give activations the zero point 0", action=argparse.BooleanOptionalAction)
    add_tvmc_flags(group)
    _add(group, "host", "the board's CPU")
    group = parser.add_argument_group("what leaves with the build")
    add_sample_flag(group)
    _add(group, "pictures", "show held-back samples in report.html", action=argparse.BooleanOptionalAction)


def add_sample_flag(group: Any) -> None:
    text = "an image, .npy or .npz to ship as the self-check's input (default: a generated one)"
    group.add_argument("--sample", type=Path, metavar="FILE", help=text)


def add_accuracy_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("accuracy")
    _add(group, "recover", "train on the calibration data for a time such as 30m, or so many steps", metavar="DURATION")
    group.add_argument("--labels", metavar="PATH", help="with --recover, also train on this label file or folder")
    _add(group, "max_drop", "fail if the build loses more than this", type=float, metavar="POINTS")
    _add(group, "optimize", "search for the fastest network within --max-drop")
    group.add_argument("--data", metavar="PATH", help="score the build on this label file or folder")


def options_from(args: argparse.Namespace) -> Options:
    given = {f.name: value for f in fields(Options) if (value := getattr(args, f.name, None)) is not None}
    given |= {name: dict(given[name]) for name in ("input_shapes", "input_values", "states") if name in given}
    if hasattr(args, "fit"):
        given["preprocess"] = preprocess_from(args)
    return Options(**given)


def checked_options_from(args: argparse.Namespace) -> ResolvedOptions:
    """Resolved, with a warning for each flag that does nothing for the target."""
    from graphfix.targets import get_target, ignored_flags, resolve

    options = resolve(options_from(args))
    for warning in ignored_flags(get_target(options, for_a_build=True), options):
        warn(warning)
    return options


def _items(text: str) -> list[str]:
    """Split at the commas outside brackets."""
    items, depth = [""], 0
    for character in text:
        if character in "([":
            depth += 1
        elif character in ")]":
            depth -= 1
        if character == "," and not depth:
            items.append("")
        else:
            items[-1] += character
    return [item.strip() for item in items if item.strip()]


def _cut(text: str) -> str | tuple[str, ...]:
    return text if text in ("late", "neck") else tuple(name.strip() for name in text.split(","))


def _input_shape(text: str) -> tuple[str, tuple[int, ...]]:
    match = re.fullmatch(r"(?:(.+)[=:])?[\[(]?\s*(\d+(?:\s*[,xX]\s*\d+)*)\s*[\])]?", text.strip())
    if match is None:
        raise argparse.ArgumentTypeError(f"{text!r} is not a shape such as 1,3,640,640 or images=1,3,640,640")
    return match[1] or "", tuple(int(size) for size in re.findall(r"\d+", match[2]))


def _input_value(text: str) -> tuple[str, str | list[float]]:
    name, _, values = text.partition("=")
    with suppress(ValueError):
        return name, values if values.lower().endswith(".npy") else list(map(float, values.strip("[]() ").split(",")))
    raise argparse.ArgumentTypeError(f"{text!r} is not a value such as ratio=0.5, size=480,640 or mask=mask.npy")


def _state(text: str) -> tuple[str, str]:
    state, _, output = text.partition("=")
    if not (state and output):
        raise argparse.ArgumentTypeError(f"{text!r} is not an input and an output, such as state=next_state")
    return state, output


def _kibibytes(text: str) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?)\s*([KM]?)(?:I?B)?", text.strip().upper())
    if match is None:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 1024K or 2M")
    number = float(match[1])
    # A bare number is KiB, unless it is far too large for that: then it is bytes, as tvmc takes it.
    return round(number * {"K": 1, "M": 1024, "": 1 if number < 2**16 else 1 / 1024}[match[2]])


def add_build_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("build", type=Path, help="a folder that `graphfix run` wrote")


def add_output_flag(parser: argparse.ArgumentParser, metavar: str, text: str, default: str | None = None) -> None:
    text += f" (default: {default})" if default else ""
    parser.add_argument("-o", "--output", type=Path, default=default and Path(default), metavar=metavar, help=text)
