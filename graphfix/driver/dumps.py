"""Saves the network after the passes that `--dump-after` names."""

from collections.abc import Callable, Sequence
from itertools import count
from pathlib import Path

from graphfix.config.options import ALL_PASSES
from graphfix.ir.convert import to_onnx
from graphfix.ir.files import refuse_overwriting, save
from graphfix.ir.network import Network
from graphfix.partition.rewriting import AfterPass
from graphfix.passes.runner import Outcome


def dumping(names: Sequence[str], stem: Path, then: AfterPass, inputs: Sequence[Path] = ()) -> AfterPass:
    """Writes `stem`_NN_PASS.onnx before `then` runs, which may fail. "all" is each pass that changes something."""
    positions = count(1)

    def after_pass(outcome: Outcome, whole: Callable[[], Network]) -> None:
        path = stem.with_name(f"{stem.name}_{next(positions):02}_{outcome.name}.onnx")
        if outcome.name in names or (ALL_PASSES in names and outcome.rewritten):
            refuse_overwriting(path, *inputs)
            save(to_onnx(whole(), annotate=True), path)
        then(outcome, whole)

    return after_pass
