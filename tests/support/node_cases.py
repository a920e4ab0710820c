"""ONNX's own tests of single nodes, as CPU heads that go through `deploy` and run in C."""

import functools
import re
import shutil
import warnings
from dataclasses import dataclass, replace

import numpy as np
import onnx
from onnx import compose, helper, numpy_helper

from graphfix.artifact.manifest import Manifest
from graphfix.backends.cpu.operators import TYPES
from graphfix.backends.cpu.spelling import library_refusals
from graphfix.backends.ports import StageEntry, tensor_entries
from graphfix.deploy.project import deploy
from graphfix.errors import GraphfixError
from graphfix.ir.convert import from_onnx, to_onnx
from graphfix.ir.normalize import normalize
from graphfix.ir.runtime import Session
from support.builds import build
from support.graphs import Net

_AT_ONCE = 60
_DATA = dict.fromkeys(("RoiAlign", "MaxUnpool", "GridSample", "ReverseSequence", "Compress", "Gather"), (0, 1))
_DATA |= {"Resize": (0,), "Upsample": (0,), "If": (0,), "Loop": (2,), "OneHot": (0,)}
"""The inputs that a model would compute, where a guess by size would be wrong."""


@dataclass(frozen=True)
class Case:
    name: str
    op: str
    model: onnx.ModelProto
    feeds: dict
    expected: dict

    @classmethod
    def of(cls, name, op, model, feeds):
        """As a build would hold it. Raises if onnxruntime cannot run it."""
        model = to_onnx(from_onnx(normalize(model, {name: values.shape for name, values in feeds.items()})))
        model = compose.add_prefix(model, f"{name}/")
        feeds = {f"{name}/{key}": values for key, values in feeds.items()}
        return cls(name, op, model, feeds, Session(model).run(feeds))

    @property
    def opset(self):
        return self.model.opset_import[0].version

    @property
    def refusal(self):
        network = from_onnx(self.model)
        return next(iter(library_refusals(network, network.nodes).values()), None)


@functools.cache
def _collected():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return collect_testcases()


def node_cases(ops=None):
    """Those that onnxruntime runs, with types that a library has. Sizes, axes and the like are made constants."""
    for test in _collected():
        node, *others = test.model.graph.node
        if (
            others
            or node.domain
            or re.search("_expanded|training", test.name)
            or (ops is not None and node.op_type not in ops)
        ):
            continue
        inputs, outputs = test.data_sets[0]
        inputs = [numpy_helper.to_array(each) if isinstance(each, onnx.TensorProto) else each for each in inputs]
        outputs = [numpy_helper.to_array(each) if isinstance(each, onnx.TensorProto) else each for each in outputs]
        arrays = [*inputs, *outputs]
        if all(getattr(x, "dtype", np.dtype(object)).name in TYPES - {"float16"} and x.size for x in arrays) and inputs:
            yield from filter(None, [_case(test, node, list(map(np.asarray, inputs)))])


def _case(test, node, inputs):
    model, feeds = onnx.ModelProto.FromString(test.model.SerializeToString()), {}
    for at, (value, values) in enumerate(zip(model.graph.input, inputs, strict=True)):
        is_setting = at and (values.size == 1 or (values.dtype.kind in "iu" and values.ndim == 1))
        if at in _DATA[node.op_type] if node.op_type in _DATA else not is_setting:
            feeds[value.name] = values
        else:
            model.graph.initializer.append(numpy_helper.from_array(values, value.name))
    # A test has its operator's latest opset, which may be too new for onnxruntime, or too old for graphfix.
    own = model.opset_import[0].version
    for opset in dict.fromkeys([min(max(own, 7), 24), min(own, 21), min(own, 26)]):
        model.opset_import[0].version, model.ir_version = opset, min(model.ir_version, 11)
        try:
            return Case.of(test.name.removeprefix("test_"), node.op_type, model, feeds)
        except GraphfixError:
            continue
    return None


def _largest(values):
    return np.abs(1.0 * values[np.isfinite(values)]).max(initial=1)


class Bench:
    """Gives a small build other heads."""

    def __init__(self, runtime, folder):
        net = Net()
        self._runtime, self._folder, self._count = runtime, folder, 0
        self._built = build(net.model(net.conv(net.input(1, 3, 4, 4), 4)), folder)

    def failures(self, cases):
        """What went wrong with each that did not agree with onnxruntime. Those of one opset share a library."""
        found = {}
        for opset in sorted({case.opset for case in cases}):
            alike = [case for case in cases if case.opset == opset]
            for start in range(0, len(alike), _AT_ONCE):
                found |= self._halving(alike[start : start + _AT_ONCE])
        return found

    def _halving(self, cases):
        try:
            outputs = self._outputs(cases)
        except Exception as error:
            named = [case for case in cases if f"'{case.name}/" in str(error)]
            if len(cases) == 1 or len(named) == 1:
                (culprit,) = named or cases
                rest = [case for case in cases if case is not culprit]
                return {culprit.name: str(error)} | (self._halving(rest) if rest else {})
            return self._halving(cases[: len(cases) // 2]) | self._halving(cases[len(cases) // 2 :])
        return {
            case.name: f"{name} differs"
            for case in cases
            for name, wanted in case.expected.items()
            if (outputs[name].shape, outputs[name].dtype) != (wanted.shape, wanted.dtype)
            or not np.allclose(1.0 * outputs[name], 1.0 * wanted, 1e-3, 1e-4 * _largest(wanted), equal_nan=True)
        }

    def _outputs(self, cases):
        self._count += 1
        folder = shutil.copytree(self._built.folder, self._folder / f"build_{self._count}")
        head = helper.make_model(onnx.GraphProto(name="head"), opset_imports=cases[0].model.opset_import)
        head.ir_version = max(case.model.ir_version for case in cases)
        for case in cases:
            head.graph.MergeFrom(case.model.graph)
        onnx.save(head, folder / "head.onnx")
        network, manifest = from_onnx(head), Manifest.read(folder)
        inputs, outputs = tensor_entries(network.inputs), tensor_entries(network.outputs)
        stages = [*manifest.stages, StageEntry("head", "cpu", "head.onnx", inputs, outputs)]
        replace(manifest, inputs=manifest.inputs + inputs, outputs=outputs, stages=stages, sha256={}).write(folder)
        feeds = self._built.samples[0] | {name: values for case in cases for name, values in case.feeds.items()}
        feeds = {entry.name: feeds[entry.name] for entry in manifest.inputs + inputs}
        np.savez(folder / "sample_input.npz", **feeds)
        deploy(folder, folder / "library")
        return self._runtime.open(folder / "library").run(feeds).outputs()
