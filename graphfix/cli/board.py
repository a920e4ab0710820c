"""Check, time and score a build on a board.

Cross-compile a program for the build, copy it over ssh, run the self-check, and time each step. Write a board profile
for --board-times, and add the results to the build's report. If the self-check fails, find the first layer that
differs, and exit 1.

    graphfix board build root@board --ethosn-dir /opt/board/ethos-n --data val/
"""

from __future__ import annotations

import argparse
import re
from pathlib import Path
from typing import TYPE_CHECKING

from graphfix.cli import option_flags
from graphfix.cli.decoder_flags import add_decoder_flags, scoring_from
from graphfix.cli.image_flags import add_image_flags, preprocess_from
from graphfix.cli.printing import say, warn
from graphfix.config.options import choices
from graphfix.errors import GraphfixError

if TYPE_CHECKING:
    from graphfix.driver.board_day import BoardDay, BoardOptions
    from graphfix.report.board import BoardReport

SELF_CHECK_FAILED = 1
PROFILE_NAME = "board.json"


def add_flags(parser: argparse.ArgumentParser) -> None:
    option_flags.add_build_argument(parser)
    parser.add_argument("board", nargs="?", metavar="USER@HOST", help="as ssh takes it")
    meaning = f"where to put the board profile (default: {PROFILE_NAME} in the build's folder)"
    option_flags.add_output_flag(parser, "FILE", meaning)
    add = parser.add_argument_group("reaching the board").add_argument
    add("--ssh", metavar="COMMAND", help="with any options, such as 'ssh -p 2222' (default: ssh)")
    add("--folder", metavar="THERE", help="the board's folder in which to make one (default: its $TMPDIR, or /tmp)")
    add("--launcher", metavar="COMMAND", help="what starts the program there, such as 'taskset -c 4-7'")
    add("--bundle", type=Path, metavar="FOLDER", help="for a board with no network, write all to this new folder")
    add("--results", type=Path, metavar="FOLDER", help="read that folder, once the board has run it")
    add = parser.add_argument_group("the board's program").add_argument
    add("--runner", choices=choices("runner"), help="what calls the NPU (default: the build's)")
    add("--no-npu", action="store_true", help="use the desktop runner instead, to try the way or to time the CPU")
    add("--host", choices=choices("host"), help="the board's CPU (default: aarch64)")
    add("--ethosn-dir", type=Path, metavar="DIR", help="the board's Driver Library, if not in its compiler's sysroot")
    add("--tvm-dir", type=Path, metavar="DIR", help="TVM 0.18's source, with the board's runtime in build/ or lib/")
    add("--device", metavar="NODE", help="the NPU (default: the driver's own, such as /dev/ethosn0)")
    add("--timeout", type=float, metavar="SECONDS", help="stop a stage that runs for this long (default: 60)")
    add("--force", action="store_true", help="take a build that has collapsed")
    add = parser.add_argument_group("timing and scoring").add_argument
    add("--frames", type=int, metavar="N", help="how many to time (default: 200)")
    add("--frame-size", type=_size, metavar="WxH", help="of the camera's frames (default: 1280x720)")
    add("--data", type=Path, metavar="PATH", help="score on this label file, or folder with or without labels")
    add("--limit", type=int, metavar="N", help="use only N images, from across the set")
    add("--source", type=Path, metavar="FILE", help="the model to score too (default: the build's, if it is near)")
    group = parser.add_argument_group("the self-test's compiler")
    option_flags.add_sdk_flag(group)
    option_flags.add_tvmc_flags(group)
    add_decoder_flags(parser)
    add_image_flags(parser)


def _size(text: str) -> tuple[int, int]:
    if not (found := re.fullmatch(r"(\d{1,9})[x,](\d{1,9})", text)):
        raise argparse.ArgumentTypeError(f"{text!r} is no width and height, such as 1280x720")
    return int(found[1]), int(found[2])


def run(args: argparse.Namespace) -> int:
    from graphfix.board.bundle import AnotherTrip
    from graphfix.board.ssh import connected, ssh_command
    from graphfix.cli.progress import progress_bar
    from graphfix.driver.board_day import BoardDay

    if sum(way is not None for way in (args.board, args.bundle, args.results)) != 1:
        raise GraphfixError("give one of USER@HOST, --bundle FOLDER and --results FOLDER")
    if args.board is not None:
        ssh_command(args.board, args.ssh)
    options, profile = _options(args), args.output or args.build / PROFILE_NAME
    _check_destination(profile)
    day = BoardDay(args.build, options)
    if args.results:
        try:
            with progress_bar() as progress:
                report = day.from_bundle(args.results, progress)
        except AnotherTrip:
            say(f"The self-check FAILED. {args.results} now has a self-test too, to find the layer.")
            _say_the_way(args)
            return SELF_CHECK_FAILED
        return _finish(day, report, profile, args.build)
    day.check_program()
    if args.bundle:
        with progress_bar() as progress:
            day.write_bundle(args.bundle, progress)
        for text in day.warnings:
            warn(text)
        say(f"Wrote {args.bundle}" + (", with the images of --data." if args.data else "."))
        _say_the_way(args)
        return 0
    # In this order, so that the bar cannot hide ssh's question for a password.
    with connected(args.board, args.ssh, args.folder, options.program) as link, progress_bar() as progress:
        report = day.over_ssh(link, progress)
    return _finish(day, report, profile, args.build)


def _options(args: argparse.Namespace) -> BoardOptions:
    from graphfix.board.program import ProgramOptions
    from graphfix.deploy.stored_build import DeployOptions
    from graphfix.driver.board_day import BoardOptions, usual_runner

    def given(*names: str) -> dict:
        return {name: value for name in names if (value := getattr(args, name)) is not None}

    deploying = DeployOptions(scoring_from(args), preprocess_from(args), None, args.force)
    on_board = given("host", "ethosn_dir", "tvm_dir", "device", "timeout", "launcher")
    runner = "desktop" if args.no_npu else args.runner or usual_runner(args.build)
    program = ProgramOptions(runner, **on_board, deploying=deploying)
    return BoardOptions(program, **given("data", "source", "frames", "frame_size", "sdk", "tvmc", "tvmc_timeout"))


def _check_destination(profile: Path) -> None:
    from graphfix.config.board_times import is_profile

    if profile.exists() and not (profile.is_file() and is_profile(profile)):
        raise GraphfixError(f"{profile} exists and is no board profile; choose another file with -o")
    if not profile.parent.is_dir():
        raise GraphfixError(f"there is no folder {profile.parent}")


def _say_the_way(args: argparse.Namespace) -> None:
    from graphfix.backends.child_process import command_line

    again = [re.sub(r"^--bundle(?=$|=)", "--results", word) for word in args.words]
    say("Copy it to the board, and run `sh run.sh` in it there. Copy results/ back into it, and run:")
    say("  " + command_line(["graphfix", *again]))


def _finish(day: BoardDay, report: BoardReport, profile: Path, build: Path) -> int:
    """All is printed before any file is written, so that a failure there loses nothing."""
    from graphfix.cli.score_table import print_scores
    from graphfix.ir.files import write_whole

    for text in day.warnings:
        warn(text)
    for subject, lines in report.facts().items():
        for at, line in enumerate(lines):
            say(f"{'' if at else subject:<12} {line}")
    if report.measured:
        say("")
        say(f"  {'Step, in ms':<20}{'Median':>10}{'99th':>10}{'Maximum':>10}")
        for name, times in report.measured.rows().items():
            say(f"  {name:<20}{times.median:>10.3f}{times.p99:>10.3f}{times.maximum:>10.3f}")
        say("")
    if report.scores:
        say(f"On {report.scores.images} images, against {report.scores.against}:")
        print_scores(list(report.scores.metrics), day.scores, by_class=False)
    if report.system.runner == "desktop":
        say("No profile was written, and the report is unchanged, since no NPU was used.")
    else:
        if report.measured:
            write_whole(profile, day.profile(report).encode())
            say(f"Wrote the board profile {profile}, for --board-times.")
        day.add_to_report(report)
        say(f"Added these results to the report in {build}.")
    if day.unfinished:
        raise day.unfinished
    return SELF_CHECK_FAILED if report.self_check else 0
