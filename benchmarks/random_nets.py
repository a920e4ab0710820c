"""Puts seeded random networks through the real Ethos-N compile, and counts those that pass.

    python benchmarks/random_nets.py --tvmc COMMAND [--count 200] [--first 0]

A network passes if TVM makes exactly one Ethos-N function and no CPU kernel of each NPU stage. Nothing runs on an NPU.
"""

import argparse
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support.builds import build
from support.random_nets import options_for, random_net

from graphfix import GraphfixError


def failure(seed, **options):
    with tempfile.TemporaryDirectory() as folder:
        try:
            build(random_net(seed), Path(folder), **options_for(seed) | options)
        except GraphfixError as error:
            return error
    return None


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--tvmc", required=True, help="the command of a tvmc with the Ethos-N codegen")
    parser.add_argument("--driver", default="23.02", help="the driver stack that it was built with")
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    args = parser.parse_args()
    passed = 0
    for seed in range(args.first, args.first + args.count):
        error = failure(seed, tvmc=args.tvmc, driver=args.driver, tvmc_timeout=600)
        passed += error is None
        print(f"seed {seed}: {error or 'compiled'}", flush=True)
    print(f"{passed} of {args.count} networks compiled")
    return int(passed < args.count)


if __name__ == "__main__":
    sys.exit(main())
