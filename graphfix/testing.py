"""Helpers for the tests of your own passes."""

import numpy as np
import onnx
from onnx import numpy_helper

from graphfix.config.options import Options
from graphfix.data.inputs import Feeds
from graphfix.driver.rewriting import Passes, run_with_outcomes
from graphfix.errors import GraphfixError
from graphfix.evaluate.agreement import largest_relative_error
from graphfix.ir.files import ModelSource, load
from graphfix.ir.runtime import open_model
from graphfix.passes.base import Fidelity

__all__ = ["assert_rewrites", "assert_same_outputs", "assert_unchanged", "op_types", "parse"]

_HEADER = '<ir_version: 8, opset_import: ["" : 17]>\n'
_EXACT = 1e-4
_SAMPLES = 4


def parse(text: str, /, **weights: np.ndarray | tuple[int, ...]) -> onnx.ModelProto:
    """A model from ONNX's text syntax, at opset 17 unless it has a header.

    Each keyword adds a constant: an array as it is, or for a shape, seeded random values.
    """
    try:
        model = onnx.parser.parse_model(text if text.lstrip().startswith("<") else _HEADER + text)
    except onnx.parser.ParseError as error:
        reason = error.args[0].decode() if isinstance(error.args[0], bytes) else error
        raise GraphfixError(f"this is not ONNX text: {reason}") from None
    rng = np.random.default_rng(0)
    for name, given in weights.items():
        values = given if isinstance(given, np.ndarray) else rng.normal(0, np.prod(given[1:]) ** -0.5, given)
        values = values.astype(np.float32) if values.dtype == np.float64 else values
        model.graph.initializer.append(numpy_helper.from_array(values, name))
    return model


def op_types(model: ModelSource) -> list[str]:
    return [node.op_type for node in load(model).graph.node]


def assert_same_outputs(expected: ModelSource, actual: ModelSource, *, tolerance: float = _EXACT) -> None:
    """On seeded random inputs, no value differs by more than `tolerance` times its output's largest."""
    before, after = open_model(expected), open_model(actual)
    if before.output_names != after.output_names:
        raise AssertionError(f"the outputs were {before.output_names}, and are now {after.output_names}")
    error = max(largest_relative_error(before.run(feeds), after.run(feeds)) for feeds in _random_samples(expected))
    if error > tolerance:
        raise AssertionError(f"an output changed by {error:.3g} of its largest value; the tolerance is {tolerance:g}")


def assert_rewrites(
    model: ModelSource, passes: Passes, *, tolerance: float | None = None, options: Options | None = None
) -> onnx.ModelProto:
    """The passes change the model, leave it valid, and keep its outputs. Returns the new model.

    Exact passes are held to 1e-4. An approximate one has no natural bound, so it needs a `tolerance`.
    """
    result, outcomes = run_with_outcomes(model, passes, _random_samples(model), options)
    changed = [outcome for outcome in outcomes if outcome.rewritten]
    if not changed:
        reasons = [f"; at {node!r}: {why}" for outcome in outcomes for node, why in outcome.declined.items()]
        raise AssertionError(f"nothing was rewritten{''.join(reasons)}")
    if tolerance is None and (loose := [step.name for step in changed if step.fidelity is Fidelity.APPROXIMATE]):
        raise AssertionError(f"{loose[0]} is approximate; say how close it must be with tolerance=")
    assert_same_outputs(model, result, tolerance=_EXACT if tolerance is None else tolerance)
    return result


def assert_unchanged(
    model: ModelSource, passes: Passes, *, declined: str | None = None, options: Options | None = None
) -> None:
    """The passes rewrite nothing. With `declined`, one of them gives a reason that holds this text."""
    _, outcomes = run_with_outcomes(model, passes, _random_samples(model), options)
    for outcome in outcomes:
        if outcome.rewritten:
            raise AssertionError(f"{outcome.name} rewrote {outcome.rewritten}")
    reasons = [reason for outcome in outcomes for reason in outcome.declined.values()]
    if declined is not None and not any(declined in reason for reason in reasons):
        raise AssertionError(f"no reason holds {declined!r}; the reasons are {reasons}")


def _random_samples(model: ModelSource) -> list[Feeds]:
    rng, inputs = np.random.default_rng(1), open_model(model).inputs

    def draw(shape: tuple[int, ...], dtype: str) -> np.ndarray:
        return (rng.normal(size=shape) if np.dtype(dtype).kind == "f" else rng.integers(128, size=shape)).astype(dtype)

    return [{spec.name: draw(spec.shape, spec.dtype) for spec in inputs} for _ in range(_SAMPLES)]
