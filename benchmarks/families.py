"""Builds, compiles and deploys each model that export_families.py wrote, and prints its stages and frame time.

    python benchmarks/families.py FOLDER --calib images/ [--tvmc COMMAND | --old-sdk FOLDER] --sdk FOLDER [MODEL...]

`--old-sdk` compiles the builds for tvmc with Arm's library of stack 23.02, which is what TVM calls, and far sooner.
Without a model's name it does all. Finished builds in FOLDER are kept, so that several processes can share the work.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

EXTRA_ROWS = {"convnext_atto": ["--norms", "static"]}


def graphfix(*words):
    return subprocess.run([sys.executable, "-m", "graphfix", *map(str, words)], capture_output=True, text=True)


def cells(model, build, flags, old_sdk):
    """NPU stages and milliseconds, if each stage compiled and the build gave a library."""
    if not (build / "report.json").exists():
        result = graphfix("run", model, "-o", build, "--jobs", 1, *flags)
        if not (build / "report.json").exists():
            return [f"FAILED: {result.stderr.strip().splitlines()[-1]}", ""]
    if old_sdk and not (build / "npu.tar").exists():
        graphfix("compile", build, "--sdk", old_sdk)
    report, library = json.loads((build / "report.json").read_bytes()), build.with_suffix(".library")
    stages = sum(stage["device"] == "npu" for stage in report["stages"])
    if any(step["status"] != "compiled" for step in report["compiles"][:stages]):
        return ["NOT compiled", ""]
    if not library.exists() and (result := graphfix("deploy", build, "-o", library)).returncode:
        return [f"NO library: {result.stderr.strip().splitlines()[-1]}", ""]
    return [stages, f"{report['frame']['latency_ms']:.1f}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("models", nargs="*", metavar="MODEL")
    parser.add_argument("--calib", required=True)
    parser.add_argument("--tvmc")
    parser.add_argument("--old-sdk")
    parser.add_argument("--sdk")
    args = parser.parse_intermixed_args()
    weights = json.loads((args.folder / "weights.json").read_bytes())
    routes = {"tvmc": ["--tvmc", args.tvmc] if args.tvmc else []} if args.tvmc or args.old_sdk else {}
    routes |= {"sdk": ["--sdk", args.sdk]} if args.sdk else {}
    print("| Model | Weights |", *(f"NPU stages, `--{route}` | ms |" for route in routes))
    print("|---" * (2 + 2 * len(routes)) + "|")
    for name in args.models or weights:
        for extra in [[], *([EXTRA_ROWS[name]] if name in EXTRA_ROWS else [])]:
            row = [name + f", `{' '.join(extra)}`" * bool(extra), weights[name]]
            for route, tool in routes.items():
                build = args.folder / "-".join([name, route, *extra[1:]])
                row += cells(
                    args.folder / f"{name}.onnx",
                    build,
                    ["--calib", args.calib, *tool, *extra],
                    None if tool else args.old_sdk,
                )
            print("|", " | ".join(map(str, row)), "|", flush=True)


if __name__ == "__main__":
    main()
