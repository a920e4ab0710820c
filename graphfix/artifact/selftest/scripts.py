"""The kit's two shell scripts. They hold only names that graphfix made up."""

import shlex
from collections.abc import Sequence
from pathlib import Path

_RUN = """\
#!/bin/sh
# Runs every test with rtvm, or with $RTVM, and leaves the outputs in results/.
cd "$(dirname "$0")" || exit 2
if [ "$(uname -m)" != {machine} ] && [ -z "$RTVM" ]; then
    echo "This kit is for {machine}, and this CPU is $(uname -m). Write it again with another --host." >&2
    exit 2
fi
mkdir -p results
status=0
for test in {names}; do
    # rtvm appends to an output that exists.
    rm -rf model "results/$test.npz" && mkdir model
    if tar -xf "$test.tar" -C model &&
        ${{RTVM:-rtvm}} --model=model --device=cpu --input="${{test}}_input.npz" --output="results/$test.npz" \\
            >"results/$test.log" 2>&1; then
        echo "ran $test"
    else
        echo "$test did not run: it has no .tar, or results/$test.log says why"
        status=1
    fi
done
rm -rf model
exit $status
"""
_COMPILE = """\
#!/bin/sh
# Compiles every test with tvmc, or with $TVMC.
cd "$(dirname "$0")" || exit 2
export TOPHUB_LOCATION=NONE
status=0
for test in {names}; do
    ${{TVMC:-tvmc}} compile "$test.tflite" -o "$test.tar" {flags} || status=1
done
exit $status
"""


def write_scripts(folder: Path, names: Sequence[str], flags: Sequence[str] | None, machine: str) -> None:
    """`flags` are tvmc's, or None for a kit that is not for it."""
    for file, template in [("run.sh", _RUN), *([] if flags is None else [("compile.sh", _COMPILE)])]:
        text = template.format(names=" ".join(names), flags=shlex.join(flags or ()), machine=machine)
        (folder / file).write_bytes(text.encode())
        (folder / file).chmod(0o755)
