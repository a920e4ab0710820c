"""Has apache-tvm compile the CPU stages, and checks the libraries against onnxruntime."""

from __future__ import annotations

import json
import shutil
import sys
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from threading import Event

import numpy as np
import onnx

from graphfix.backends.base import Compilation
from graphfix.backends.child_process import run_child
from graphfix.backends.cpu.hosts import AARCH64_COMPILER, AARCH64_TRIPLE
from graphfix.data.arrays import NPY_READING
from graphfix.data.inputs import Feeds
from graphfix.errors import GraphfixError
from graphfix.ir.runtime import open_model

_TOLERANCE = 1e-3
"""Relative, with an absolute floor of a hundredth of that times the output's largest value."""
_TIMEOUT = 900.0


@contextmanager
def compiling_aside(
    folder: Path, samples: Mapping[str, Feeds | None], host: str
) -> Iterator[Future[list[Compilation]]]:
    """Runs `compile_cpu_stages` while the caller goes on. Leaving early stops it."""
    stop = Event()
    with ThreadPoolExecutor(1) as aside:
        try:
            yield aside.submit(compile_cpu_stages, folder, samples, host, stop)
        finally:
            stop.set()


def compile_cpu_stages(
    folder: Path, samples: Mapping[str, Feeds | None], host: str, stop: Event | None = None
) -> list[Compilation]:
    """`samples` has an input for each stage, by stem. A stage that TVM cannot compile keeps only its ONNX file."""
    compiler, triple = (AARCH64_COMPILER, AARCH64_TRIPLE) if host == "aarch64" else ("g++", "")
    if not samples or shutil.which(compiler) is None:
        return [Compilation(f"{stem}.so", "skipped", f"{compiler} is not installed") for stem in samples]
    operators = {stem: {node.op_type for node in onnx.load(folder / f"{stem}.onnx").graph.node} for stem in samples}
    wanted = [stem for stem in samples if "NonMaxSuppression" not in operators[stem]]  # Relax crashes on it.
    checked = {stem: feeds for stem in wanted if (feeds := samples[stem]) is not None and host == "native"}
    ranking = [stem for stem in checked if "TopK" in operators[stem]]
    checked |= {stem: _without_ties(checked[stem]) for stem in ranking}
    for stem, feeds in checked.items():
        np.savez(folder / f"{stem}.check.npz", *feeds.values())
    worker = [sys.executable, "-P", str(Path(__file__).with_name("relax_worker.py"))]
    try:
        output = run_child("apache-tvm", [*worker, triple, compiler, *wanted], folder, _TIMEOUT, stop)
        answers = [json.loads(line) for line in output.splitlines() if line.startswith('{"stem"')]
        errors = {answer["stem"]: answer["error"] for answer in answers}
    except GraphfixError as error:
        errors = dict.fromkeys(samples, str(error))
    steps = []
    for stem in samples:
        if stem not in wanted:
            steps.append(
                Compilation(f"{stem}.so", "skipped", "it has NonMaxSuppression; `graphfix deploy` compiles it")
            )
            continue
        library, problem = folder / f"{stem}.so", errors[stem]
        if problem is None and stem in checked:
            problem = _difference(folder, stem, checked[stem], in_any_order=stem in ranking)
        (folder / f"{stem}.check.npz").unlink(missing_ok=True)
        if problem is None:
            detail = "agrees with onnxruntime" if stem in checked else f"for {host}; not run here"
            steps.append(Compilation(library.name, "compiled", detail))
        else:
            library.unlink(missing_ok=True)
            steps.append(Compilation(library.name, "failed", f"{problem}; use {stem}.onnx"))
    return steps


def _without_ties(feeds: Feeds) -> Feeds:
    """Real scores often tie, or nearly, and rounding then decides which TopK takes."""
    noise = np.random.default_rng(0).standard_normal
    return {
        name: noise(each.shape).astype(each.dtype) if each.dtype.kind == "f" else each for name, each in feeds.items()
    }


def _difference(folder: Path, stem: str, feeds: Feeds, *, in_any_order: bool) -> str | None:
    expected = open_model(folder / f"{stem}.onnx").run(feeds)
    with NPY_READING, np.load(folder / f"{stem}.check.npz") as stored:
        results = [stored[name] for name in stored.files]
    for (name, wanted), got in zip(expected.items(), results, strict=True):
        if in_any_order and got.shape == wanted.shape:
            wanted, got = np.sort(wanted, None), np.sort(got, None)
        floor = _TOLERANCE / 100 * np.abs(wanted[np.isfinite(wanted)].astype(np.float64)).max(initial=1e-6)
        if got.shape != wanted.shape or not np.allclose(got, wanted, _TOLERANCE, floor, equal_nan=True):
            return f"the library's {name!r} differs from onnxruntime's"
    return None
