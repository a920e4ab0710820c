"""Checks that Arm's compilers keep the meaning of builds, or of seeded random networks.

    python benchmarks/compiled_networks.py [BUILD...] [--random 200] [--moving 200] [--mutate] [--release 23.02]

It needs Arm's Support Library of each release, named as for the tests. Every compiled network is read back. With
--mutate, each is also compiled again for every mutation. Nothing runs on an NPU.
"""

import argparse
import os
import sys
import tempfile
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support.arm import RELEASES, Driver, releases_for, sdk_variable, stages_of
from support.builds import build
from support.moving_nets import moving_net
from support.mutations import lost_mutations
from support.random_nets import options_for, random_net

from graphfix import GraphfixError


def exported_net(seed):
    return random_net(seed, exported_forms=True)


def builds(args, scratch):
    yield from ((str(folder), folder) for folder in args.builds)
    for make, count in ((exported_net, args.random), (moving_net, args.moving)):
        for seed in range(args.first, args.first + count):
            options = options_for(seed) | ({"driver": args.driver} if args.driver else {})
            yield f"{make.__name__}({seed})", build(make(seed), scratch, **options).folder


def problems(folder, drivers, mutate, counts):
    graphs, options = stages_of(folder)
    chosen = [driver for driver in drivers if driver.release in releases_for(options["driver"])]
    for graph in graphs:
        for driver in chosen:
            try:
                driver.read_back(graph, **options)
            except GraphfixError as error:
                yield f"{driver.release}: {error}"
                return
        if mutate:
            lost, outcomes = lost_mutations(graph, chosen, **options)
            counts.update(outcomes)
            yield from lost


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("builds", nargs="*", type=Path, metavar="BUILD")
    parser.add_argument("--random", type=int, default=0, metavar="N", help="this many random networks")
    parser.add_argument("--moving", type=int, default=0, metavar="N", help="this many that mostly move data")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--driver", choices=RELEASES, help="build them for this one (default: each in turn)")
    parser.add_argument("--release", choices=RELEASES, help="compile with this one alone")
    parser.add_argument("--mutate", action="store_true")
    args = parser.parse_args()
    releases, verdicts, counts = [args.release] if args.release else RELEASES, [], Counter()
    if unset := [name for name in map(sdk_variable, releases) if name not in os.environ]:
        parser.error(f"set {' and '.join(unset)}")
    with tempfile.TemporaryDirectory() as scratch:
        drivers = [
            Driver.build(release, Path(os.environ[sdk_variable(release)]), Path(tempfile.mkdtemp(dir=scratch)))
            for release in releases
        ]
        for label, folder in builds(args, Path(scratch)):
            found = list(problems(folder, drivers, args.mutate, counts))
            verdicts.append(not found)
            print(f"{label}: {'; '.join(found) or 'agrees'}", flush=True)
    print(f"{sum(verdicts)} of {len(verdicts)} agree" + (f"; mutations: {dict(counts)}" if args.mutate else ""))
    return int(not all(verdicts))


if __name__ == "__main__":
    sys.exit(main())
