"""Writes the manual's page on ONNX's operators, from what becomes of each.

    python benchmarks/onnx_operators.py > docs/operators.md

Each operator goes between two convolutions, to see where the partitioner puts it. ONNX's own tests of it then go
through `deploy`, and run in C. It takes ten minutes, and needs cmake.
"""

import sys
import tempfile
from collections import defaultdict
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator
from support.c_library import Runtime
from support.exported_forms import around
from support.node_cases import Bench, node_cases
from support.rewriting import plan

from graphfix import Fidelity
from graphfix.backends.cpu.operators import COMPILED
from graphfix.backends.cpu.spelling import FOR_ANY_SHAPES, sequences

WINDOW, ROWS = {"kernel_shape": [2, 2], "strides": [2, 2]}, np.ones((1, 8, 8, 12), np.int64)
FORMS = {
    **{op: lambda net, x, op=op: net.node(op, x, **WINDOW) for op in ("MaxPool", "LpPool")},
    **{op: lambda net, x, op=op: net.node(op, x, blocksize=2) for op in ("DepthToSpace", "SpaceToDepth")},
    **{op: lambda net, x, op=op: net.node(op, x, [1]) for op in ("ReduceMean", "ReduceSum")},
    **{op: lambda net, x, op=op: net.node(op, x, [2, 3]) for op in ("ReduceMax", "ReduceMin")},
    "AveragePool": lambda net, x: net.AveragePool(x, kernel_shape=[3, 3], pads=[1] * 4),
    "BatchNormalization": lambda net, x: net.batch_norm(x),
    "Clip": lambda net, x: net.Clip(x, 0.0, 6.0),
    "Concat": lambda net, x: net.Concat(x, net.conv(x, 16), axis=1),
    "Conv": lambda net, x: net.conv(x, 16, 3),
    "ConvTranspose": lambda net, x: net.deconv(x, 16, 2),
    "CumSum": lambda net, x: net.CumSum(x, np.array(1)),
    "Einsum": lambda net, x: net.Einsum(x, net.random(6, 16), equation="bchw,oc->bohw"),
    "Expand": lambda net, x: net.Expand(net.GlobalAveragePool(x), [1, 16, 8, 12]),
    "Flatten": lambda net, x: net.Reshape(net.Gemm(net.Flatten(x), net.random(1536, 16)), [1, 16, 1, 1]),
    "Gather": lambda net, x: net.Gather(x, [3, 0, 2], axis=1),
    "MatMul": lambda net, x: net.MatMul(x, net.random(12, 9)),
    "Pad": lambda net, x: net.Pad(x, [0, 0, 1, 1, 0, 0, 1, 1]),
    "Reshape": lambda net, x: net.shuffle(x),
    "Resize": lambda net, x: net.resize(x, 2),
    "ScatterElements": lambda net, x: net.ScatterElements(x, ROWS.cumsum(1), net.conv(x, 8), axis=1),
    "ScatterND": lambda net, x: net.ScatterND(x, [[[0, at] for at in range(8)]], net.conv(x, 8)),
    "Slice": lambda net, x: net.Slice(x, [0], [8], [1]),
    "Split": lambda net, x: net.Add(*net.split(net.conv(x, 32), [16, 16])),
    "Squeeze": lambda net, x: net.Unsqueeze(net.Relu(net.Squeeze(net.GlobalAveragePool(x), [2, 3])), [2, 3]),
    "Tile": lambda net, x: net.Tile(x, [1, 1, 2, 1]),
    "Transpose": lambda net, x: net.Transpose(x, perm=[0, 1, 3, 2]),
    "Where": lambda net, x: net.Where(np.arange(12) < 6, x, 0.5),
}
FORMS |= {"Gemm": FORMS["Flatten"], "Unsqueeze": FORMS["Squeeze"]}
FOLDED = ("Constant", "Shape", "Size")
PLACES = {
    "npu": "The NPU, exactly",
    "approximated": "The NPU, as a fitted approximation",
    "cpu": "The CPU",
    "untested": "The CPU, by ONNX's function for it, though onnxruntime runs no test of it",
    "refused": "`deploy` refuses it",
}
PAGE = """# Operators

Where each of ONNX's operators goes in a default build for the Ethos-N78, as `benchmarks/onnx_operators.py` finds it.
The NPU takes the usual forms of its operators, and leaves the others to the CPU. [Lint](lint.md) tells of yours.

| Runs on | Operators |
|---|---|
{places}

With stack 25.03, Swish and products of two tensors are exact too. [Attention](attention.md) and
[normalization](inputs.md#operators-that-the-npu-lacks) have their own modes. {folded} are folded where sizes are fixed.
A refused operator can still be in a build, where onnxruntime runs it. `lint` and `run` both name it.

## On the CPU

[The C library](c-library.md#cpu-stages) ran ONNX {version}'s own tests of single nodes: those that onnxruntime runs, in
types that the library has. Of {count:,} for the operators that it takes, {passed:,} agree with onnxruntime. The others:

| Operator | Tests | Result |
|---|---|---|
{others}"""


def place_of(op):
    """None for the CPU."""
    plain = (lambda net, x: net.node(op, x), lambda net, x: net.node(op, x, net.random(16, 1, 1)))
    for form in [FORMS[op]] if op in FORMS else plain:
        try:
            result = plan(around(lambda net, x, *_, form=form: form(net, net.conv(x, 16)), opset=24))
        except Exception:  # The operator takes other operands.
            continue
        if not result.refused:
            changes = [step.fidelity for step in result.outcomes if step.rewritten]
            return "approximated" if Fidelity.APPROXIMATE in changes else "npu"
    return None


def difference(case, failure):
    if failure.endswith("on the sample"):
        return "`deploy` finds that its code differs, and stops"
    name = failure.removesuffix(" differs")
    reference = ReferenceEvaluator(case.model).run([name], case.feeds)[0] if name in case.expected else None
    is_disputed = reference is not None and not np.allclose(reference, case.expected[name], atol=1e-4)
    return "it differs, and so does ONNX's own reference" if is_disputed else "it differs"


def few(names):
    return ", ".join(names) if len(names) < 3 else f"{len(names)}, such as {min(names, key=len)}"


def main():
    cases = list(node_cases())
    refused = {case.name: why for case in cases if (why := case.refusal)}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        bench = Bench(Runtime.of_any_model(folder / "runtime"), folder)
        failed = bench.failures([case for case in cases if case.name not in refused])
    known = {case.op for case in cases if case.name not in refused and case.name not in failed}
    tested = {case.op for case in cases}
    known |= COMPILED | ({*sequences.OPERATORS, *FOR_ANY_SHAPES, "Loop"} - tested)
    places, others = defaultdict(list), defaultdict(list)
    for op in sorted({each.name for each in onnx.defs.get_all_schemas() if not each.domain} - {*FOLDED}):
        schema = onnx.defs.get_schema(op)
        has_function = schema.has_function or schema.has_context_dependent_function
        lacking = "untested" if has_function and op not in {*tested, "SequenceMap"} else "refused"
        places[(place_of(op) or "cpu") if op in known else lacking].append(op)
    taken = [case for case in cases if case.op in known]
    for case in taken:
        if case.name in refused or case.name in failed:
            why = refused.get(case.name) or difference(case, failed[case.name])
            others[case.op, why[0].upper() + why[1:]].append(f"`{case.name}`")
            print(case.name, failed.get(case.name, why), file=sys.stderr)
    page = PAGE.format(
        places="\n".join(f"| {title} | {', '.join(places[key])} |" for key, title in PLACES.items()),
        folded=f"{', '.join(FOLDED[:-1])} and {FOLDED[-1]}",
        version=".".join(onnx.__version__.split(".")[:2]),
        count=len(taken),
        passed=len(taken) - sum(map(len, others.values())),
        others="\n".join(f"| {op} | {few(names)} | {why} |" for (op, why), names in sorted(others.items())),
    )
    print(page)


if __name__ == "__main__":
    main()
