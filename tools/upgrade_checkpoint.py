"""Upgrades a recovery checkpoint of version 1, which holds weights but not the network that they belong to.

    python tools/upgrade_checkpoint.py ARGS

ARGS are those of the stopped `graphfix run`. Run it in the same folder, then repeat that command. It needs the git
history of this clone, whose first release makes the network again. The old file is kept, with `.version1` added.
"""

import io
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import torch

from graphfix.cli import decoder_flags, make_parser, option_flags
from graphfix.cli.defaults import parse_with_settings
from graphfix.driver.checkpoint_names import checkpoint_paths
from graphfix.driver.source import Source
from graphfix.errors import GraphfixError
from graphfix.targets import resolve
from graphfix.train.checkpoint import Checkpoint, TrainingState

FIRST_RELEASE = "059acab58b19707ac80170c76aac872e50c3c687"
TOOLS = Path(__file__).resolve().parent


def network_of_the_first_release(words: list[str]) -> tuple[Path, bytes]:
    """The checkpoint that it would resume with these words, and that one's network as a checkpoint stores it."""
    code = subprocess.run(
        ["git", "-C", TOOLS.parent, "archive", FIRST_RELEASE, "graphfix"], capture_output=True, check=False
    )
    if code.returncode:
        raise GraphfixError(f"{TOOLS.parent} lacks the git history of the first release; use a full clone")
    with tempfile.TemporaryDirectory() as name, tarfile.open(fileobj=io.BytesIO(code.stdout)) as archive:
        archive.extractall(folder := Path(name), filter="data")
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join([name, *filter(None, [os.environ.get("PYTHONPATH")])])
        }
        command = [sys.executable, "-P", str(TOOLS / "first_release_network.py"), name, *words]
        if subprocess.run(command, env=environment, check=False).returncode:
            raise GraphfixError("nothing was changed")
        return Path(os.fsdecode((folder / "checkpoint").read_bytes())), (folder / "network").read_bytes()


def upgrade(words: list[str]) -> Path:
    args = parse_with_settings(*make_parser(), ["run", *words])
    options = resolve(option_flags.options_from(args))
    if options.recover is None:
        raise GraphfixError("give the arguments of the stopped `graphfix run`, with its --recover")
    source = Source(args.model, options, args.calib, decoder_flags.scoring_from(args))
    if (path := checkpoint_paths(Path(args.output), source, options)[0]).exists():
        raise GraphfixError(f"{path} exists, so this run has a current checkpoint already")
    old, network = network_of_the_first_release(words)
    state = torch.load(old, "cpu", weights_only=True)
    del state["format"], state["format_version"]
    Checkpoint(path, TrainingState(**state), network).save()
    old.rename(f"{old}.version1")
    return path


def main(words: list[str]) -> int:
    try:
        print(f"Wrote {upgrade(words)}. Repeat the `graphfix run` to resume from it.")
    except GraphfixError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
