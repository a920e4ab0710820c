"""graphfix writes none of the forms that TVM accepts and then gets wrong. `TRAPS` has one check for each."""

import numpy as np
import pytest
from support import tempting_nets
from support.builds import build
from support.tflite_forms import RESIZE, TRAPS, Tflite, traps_in

from graphfix.backends.tflite.file import TfliteFile
from graphfix.ir.quant_params import QuantParams

PARAMS, MOVED = QuantParams(0.1, 0), QuantParams(0.1, -10)
CONV, POOL, PLAIN_RESIZE = ("CONV_2D",), ("MAX_POOL_2D",), (RESIZE, {"options": "ResizeNearestNeighbor"})


def chain(*steps):
    """Each step is an operator's name and, if needed, how it differs from one input and one output with PARAMS."""
    file = TfliteFile()
    first = last = file.activation("x", [1, 4, 4, 16], PARAMS)
    for name, *details in steps:
        fields = dict(*details)
        second = {"scalar": [file.constant(np.array([100], np.int8), [0.01])], "itself": [last], None: []}
        inputs, params = [last, *second[fields.pop("second", None)]], fields.pop("params", PARAMS)
        outputs = [file.activation("y", [1, 4, 4, 16], params) for _ in range(fields.pop("outputs", 1))]
        file.operator(name, inputs, outputs, **fields)
        last = outputs[0]
    file.end_graph([first], [last])
    return file.finish()


RELABELLING = ("ADD", {"second": "scalar", "params": MOVED})
BAD_FILES = [
    ("resize_without_qparams", [PLAIN_RESIZE, CONV]),
    ("resize_without_qparams", [CONV, PLAIN_RESIZE]),
    ("resize_without_qparams", [CONV, PLAIN_RESIZE, POOL, PLAIN_RESIZE, CONV]),
    ("scalar_add_that_is_no_relabelling", [("ADD", {"second": "scalar"})]),
    ("scalar_add_that_is_no_relabelling", [("ADD", {"second": "scalar", "params": QuantParams(0.2, -10)})]),
    ("scalar_add_before_a_concat", [RELABELLING, ("QUANTIZE",), ("CONCATENATION",)]),
    ("scalar_mul", [("MUL", {"second": "scalar"})]),
    ("split_with_an_unread_part", [("SPLIT_V", {"outputs": 2})]),
    ("tensor_added_to_itself", [("ADD", {"second": "itself"})]),
    ("pad_with_a_value", [("PADV2",), CONV]),
    (
        "deconv_with_a_fused_activation",
        [("TRANSPOSE_CONV", {"options": "TransposeConv", "fusedActivationFunction": 1})],
    ),
    ("integer_matrix_product", [("BATCH_MATMUL",)]),
    ("resize_with_a_flag", [CONV, (RESIZE, PLAIN_RESIZE[1] | {"alignCorners": True, "halfPixelCenters": True}), CONV]),
]


@pytest.mark.parametrize(("trap", "steps"), BAD_FILES)
def test_checker_finds_the_trap_in_a_file_that_has_it(trap, steps):
    assert traps_in(chain(*steps)) == [trap]


def test_checker_passes_the_safe_forms():
    assert traps_in(chain(RELABELLING, CONV, PLAIN_RESIZE, ("QUANTIZE",), POOL, PLAIN_RESIZE, CONV)) == []


def test_each_measured_trap_has_a_check_that_can_fail(shared):
    table = (shared / "ethos-n78" / "tvm-handoff.md").read_text("utf-8").split("\n## ")[1]
    assert len(TRAPS) == sum(line.startswith("| ") for line in table.splitlines()) - 1
    assert {trap for trap, _ in BAD_FILES} == {trap.__name__ for trap in TRAPS}


@pytest.mark.parametrize("name", tempting_nets.NAMES)
def test_tempting_graph_is_written_without_a_trap(name, tmp_path):
    built = build(tempting_nets.tempting_net(name), tmp_path, **tempting_nets.OPTIONS)
    assert built.cpu_ops == [] or name == "attention"
    assert [trap for content in built.tflites() for trap in traps_in(content)] == []
    assert built.error() < 0.06


def test_demo_detector_is_written_without_a_trap(demo_build):
    content = (demo_build / "npu.tflite").read_bytes()
    assert Tflite(content).named(RESIZE)
    assert traps_in(content) == []
