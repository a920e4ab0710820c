"""Checks that Arm's compilers keep the meaning of builds, or of seeded random networks.

    python benchmarks/compiled_networks.py [BUILD...] [--random 300] [--moving 200] [--striped 500] [--mutate]

It needs Arm's Support Library of each release, named as for the tests. Build those with assertions on, to have Arm's
own checks too. The random networks go through every variant in turn. Every compiled network is read back, and with
--mutate each is also compiled again for every mutation. Nothing runs on an NPU.
"""

import argparse
import os
import sys
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support.arm import RELEASES, Driver, options_in_turn, releases_for, sdk_variable, stages_of
from support.builds import build
from support.moving_nets import moving_net
from support.mutations import lost_mutations
from support.random_nets import random_net
from support.striped_nets import striped_net

from graphfix import GraphfixError
from graphfix.backends.ethos_n.relowering import compiled_somehow

KINDS = {"random": partial(random_net, exported_forms=True), "moving": moving_net, "striped": striped_net}


def builds(args, scratch):
    yield from ((str(folder), folder) for folder in args.builds)
    for kind, make in KINDS.items():
        for seed in range(args.first, args.first + getattr(args, kind)):
            yield f"{kind} {seed}", build(make(seed), scratch, count=3, pictures=False, **options_in_turn(seed)).folder


def check(folder, drivers, mutate, counts):
    """Yields what went wrong."""
    graphs, options = stages_of(folder)
    chosen = [driver for driver in drivers if driver.release in releases_for(options["driver"])]
    for graph in graphs:
        for driver in chosen:
            try:
                _, relowered = compiled_somehow(graph, partial(driver.read_back, **options))
            except GraphfixError as error:
                yield f"{driver.release}: {error}"
                return
            counts.update(["compiles"] + ["compiles that needed another lowering"] * bool(relowered))
            for tensor, how in relowered.items():
                print(f"  {driver.release}: {tensor} {how}")
        if mutate:
            lost, outcomes = lost_mutations(graph, chosen, **options)
            counts.update({f"mutations {name}": count for name, count in outcomes.items()})
            yield from lost


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("builds", nargs="*", type=Path, metavar="BUILD")
    for kind, what in zip(KINDS, ("with every form", "that mostly move data", "with large maps"), strict=True):
        parser.add_argument(f"--{kind}", type=int, default=0, metavar="N", help=f"this many networks {what}")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--mutate", action="store_true")
    args, verdicts, counts = parser.parse_args(), [], Counter()
    if unset := [name for name in map(sdk_variable, RELEASES) if name not in os.environ]:
        parser.error(f"set {' and '.join(unset)}")
    with tempfile.TemporaryDirectory() as scratch:
        drivers = [
            Driver.build(release, Path(os.environ[sdk_variable(release)]), Path(tempfile.mkdtemp(dir=scratch)))
            for release in RELEASES
        ]
        for label, folder in builds(args, Path(scratch)):
            found = list(check(folder, drivers, args.mutate, counts))
            verdicts.append(not found)
            print(f"{label}: {'; '.join(found) or 'agrees'}", flush=True)
    print(f"{sum(verdicts)} of {len(verdicts)} agree; {dict(counts)}")
    return int(not all(verdicts))


if __name__ == "__main__":
    sys.exit(main())
