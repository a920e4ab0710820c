"""Builds seeded random networks, with every form that the passes take, and counts those that pass.

    python benchmarks/random_nets.py [--tvmc COMMAND] [--deploy] [--count 200] [--first 0] [--jobs 2]

A network passes if it builds and its exact passes keep its outputs. With tvmc, each NPU stage must also become
one Ethos-N function. With --deploy, the networks also have steps for the CPU, steps that rounding breaks and unusual
inputs, and each one's C library must give what its build gives. Nothing runs on an NPU.
"""

import argparse
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support.awkward_forms import assert_deploys
from support.builds import build
from support.c_library import Runtime
from support.random_nets import options_for, random_net
from support.rewriting import plan


def failure(options, runtime, seed):
    model, options = random_net(seed, exported_forms=True, awkward_forms=bool(runtime)), options_for(seed) | options
    with tempfile.TemporaryDirectory() as folder:
        try:
            if runtime:
                assert_deploys(model, runtime, Path(folder), jobs=1, **options)
            else:
                plan(model, **options).assert_exact()
                build(model, Path(folder), jobs=1, **options)
        except Exception as error:
            return f"{type(error).__name__}: {' '.join(str(error).split())}"
    return None


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--tvmc", help="the command of a tvmc with the Ethos-N codegen")
    parser.add_argument("--driver", default="23.02", help="the driver stack that it was built with")
    parser.add_argument("--deploy", action="store_true", help="also compile and run each one's library")
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--jobs", type=int, default=1)
    args = parser.parse_args()
    options = {"tvmc": args.tvmc, "driver": args.driver} if args.tvmc else {}
    passed, seeds = 0, range(args.first, args.first + args.count)
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(args.jobs) as processes:
        runtime = Runtime.of_any_model(Path(folder)) if args.deploy else None
        for seed, error in zip(seeds, processes.map(partial(failure, options, runtime), seeds), strict=True):
            passed += error is None
            print(f"seed {seed}: {error or 'passed'}", flush=True)
    print(f"{passed} of {args.count} networks passed")
    return int(passed < args.count)


if __name__ == "__main__":
    sys.exit(main())
