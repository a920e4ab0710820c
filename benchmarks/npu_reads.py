"""Counts the bytes of NPU memory that a detector's library reads, in 64-byte lines, through a stand-in driver.

    python benchmarks/npu_reads.py BUILD PLAIN IMAGES --sdk SDK

Compile both. PLAIN was made with `--runner tvm`, so it has no score sums. Both must find the same objects.
"""

import argparse
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

import numpy as np
from support.stand_in import StandIn

import graphfix
from graphfix.data.images import find_files, prepare, read_image

COUNTED, COMPARED = 0.25, (0.001, 0.25, 0.6)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    for name in ("build", "plain", "images"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--sdk", type=Path, required=True, help="with the headers of Arm's Driver Library")
    parser.add_argument("--limit", type=int)
    args = parser.parse_args()
    build, counts, differing = graphfix.open_build(args.build), [], 0
    with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
        own, plain = StandIn(args.build, args.sdk, Path(first)), StandIn(args.plain, args.sdk, Path(second))
        for path in find_files(args.images)[: args.limit]:
            feeds = {build.inputs[0].name: prepare(read_image(path), build.inputs[0], build.preprocess)[0]}
            for each in (own, plain):
                each.simulate(feeds)

            def finding(confidence: float, feeds: dict[str, np.ndarray] = feeds):
                return lambda model: model.run(feeds).objects(confidence)

            counts.append(own.reads(finding(COUNTED))[1])
            for confidence in COMPARED:
                ours, theirs = (vars(each.call(finding(confidence))) for each in (own, plain))
                differing += not all(np.array_equal(ours[name], theirs[name]) for name in ours)
        whole = plain.reads(finding(COUNTED))[1]
    print(f"At confidence {COUNTED}, over {len(counts)} images: {np.mean(counts):,.0f} bytes on average, ", end="")
    print(f"{np.percentile(counts, 99):,.0f} at the 99th percentile and {max(counts):,} at most")
    print(f"Without score sums, on the last image: {whole:,}")
    print(f"The objects differ in {differing} of {len(counts) * len(COMPARED)} cases")
    return int(differing > 0)


if __name__ == "__main__":
    sys.exit(main())
