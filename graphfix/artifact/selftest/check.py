"""Checks what a board returned for a kit, and finds the first form and the first layer that differ."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from graphfix.artifact.compare import PortCheck, check_ports, stored_ports
from graphfix.artifact.reader import stage_path
from graphfix.artifact.selftest.kit import KitTest, ports_of, read_index
from graphfix.artifact.tolerance import Difference, GivenSteps, measured_tolerances
from graphfix.backends.ports import StageEntry
from graphfix.backends.registry import KIT_BACKEND
from graphfix.backends.rtvm import read_outputs
from graphfix.errors import GraphfixError

_FORM_STEPS = 2
"""A form rounds once or twice, and the NPU may round each time the other way."""
_FORM_BIAS = 1.5
"""Two roundings that both go down, with room for chance."""


@dataclass(frozen=True)
class TestResult:
    test: KitTest
    ports: list[PortCheck]
    """Empty if the board returned nothing for it."""

    @property
    def differs(self) -> bool:
        return not all(check.passed for check in self.ports)


def check_kit(kit: Path, results: Sequence[Path], given: GivenSteps) -> list[TestResult]:
    """`results` are files named after the tests, or folders of such. `given` is for the prefixes."""
    tests = read_index(kit)
    files = _by_test(results, [test.name for test in tests])
    return [
        TestResult(test, _check(kit, test, files[test.name], given) if test.name in files else []) for test in tests
    ]


def _check(kit: Path, test: KitTest, result: Path, given: GivenSteps) -> list[PortCheck]:
    stage, backend = StageEntry(test.name, "npu", f"{test.name}.tflite", [], test.outputs), KIT_BACKEND
    graph = backend.as_compiled(file := stage_path(kit, stage))
    stage = replace(stage, inputs=ports_of("input", graph.inputs))
    sample = stored_ports(kit, stage)
    if test.kind == "form":
        tolerances = [Difference(_FORM_STEPS, _FORM_BIAS, *[backend.steps_allowed(graph)] * 2)] * len(test.outputs)
    else:
        tolerances = list(map(given.over, measured_tolerances(backend.simulate(file, stage), stage, sample)))
    return check_ports(stage, sample, tolerances, result, read_outputs(result)[0])


def first_difference(outcomes: Sequence[TestResult], kind: str) -> TestResult | None:
    return next((each for each in outcomes if each.test.kind == kind and each.differs), None)


def suspects(outcomes: Sequence[TestResult], failed: TestResult) -> list[str]:
    """The layers of a prefix that no shorter prefix shows to be right."""
    earlier = [each for each in outcomes[: outcomes.index(failed)] if each.ports and not each.differs]
    cleared = {layer for each in earlier if each.test.stage == failed.test.stage for layer in each.test.layers}
    return [layer for layer in failed.test.layers if layer not in cleared] or [failed.test.subject]


def _by_test(results: Sequence[Path], names: Sequence[str]) -> dict[str, Path]:
    files: dict[str, Path] = {}
    for given in results:
        if not given.exists():
            raise GraphfixError(f"{given} does not exist")
        if given.is_dir():
            found = [path for name in names if (path := given / f"{name}.npz").exists()]
        else:
            found = [given] if given.stem in names else []
        if not found:
            raise GraphfixError(f"{given} holds no result of this kit; run.sh writes results/{names[0]}.npz and so on")
        for path in found:
            if files.setdefault(path.stem, path) != path:
                raise GraphfixError(f"{path} is a second result for {path.stem}")
    return files
