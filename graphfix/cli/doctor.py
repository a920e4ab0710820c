"""Find what your compilers can do.

Find the compilers. Put tiny networks through an Ethos-N tvmc or Arm's Support Library, and write what it takes as a
toolchain profile, for the --toolchain of `run` and `lint`.

    graphfix doctor --sdk /opt/ethos-n -o toolchain.json
"""

import argparse

from graphfix.cli import option_flags
from graphfix.cli.printing import say, warn


def add_flags(parser: argparse.ArgumentParser) -> None:
    option_flags.add_output_flag(parser, "FILE", "where to put it", "toolchain.json")
    option_flags.add_sdk_flag(parser)
    option_flags.add_tvmc_flags(parser)
    option_flags.add_variant_flags(parser)


def run(args: argparse.Namespace) -> int:
    from graphfix.backends.child_process import command_line
    from graphfix.cli.progress import progress_bar
    from graphfix.driver import doctor
    from graphfix.ir.files import write_whole
    from graphfix.targets import examine_toolchain

    options = option_flags.options_from(args)
    for program in doctor.programs():
        say(f"{program.name:<16}{program.found or f'not found; it is needed for {program.use}'}")
    doctor.check_output(args.output)
    with progress_bar() as progress:
        found = examine_toolchain(options, progress)
    if found is None:
        say(f"{'Ethos-N':<16}not found; give --sdk or --tvmc, or set GRAPHFIX_SDK or GRAPHFIX_TVMC")
        return 0
    profile = found.profile
    say(f"{'Ethos-N':<16}{found.location}, as --{profile.route}")
    say(f"{'Driver stack':<16}{profile.release or 'unknown'}; builds get the rules of {profile.driver}")
    for answer in found.answers:
        if answer.refusal is not None:
            say(f"  no            {answer.summary}: {answer.refusal}")
        else:
            unused = "" if answer.is_used else "; not used, since it is not known to keep its meaning there"
            say(f"  yes           {answer.summary}{unused}")
    for warning in found.warnings:
        warn(warning)
    write_whole(args.output, profile.to_json().encode())
    say(f"Wrote {args.output}. Give it to run and lint as {command_line(['--toolchain', str(args.output)])}")
    return 0
