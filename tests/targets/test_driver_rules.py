import json

import pytest
from support.graphs import Net
from support.operator_cases import driver_refusals, network_of

from graphfix import GraphfixError, Options
from graphfix.ir.convert import from_onnx
from graphfix.ir.normalize import normalize
from graphfix.targets import get_target


@pytest.fixture(scope="module")
def verdicts(shared):
    cases = map(json.loads, (shared / "ethos-n78" / "verdicts.jsonl").read_text().splitlines())
    return [(case, network_of(case)) for case in cases]


@pytest.mark.parametrize("driver", ["23.02", "25.03"])
def test_rules_agree_with_every_recorded_verdict(verdicts, driver):
    target = get_target(Options(driver=driver, tops=4))
    assert {case[driver]["ok"] for case, _ in verdicts} == {True, False}
    assert [case for case, network in verdicts if case[driver]["ok"] == bool(driver_refusals(target, network))] == []


@pytest.mark.parametrize(
    "form",
    [
        lambda net, x: net.Mul(x, x),
        lambda net, x: net.Pad(x, [0, 0, 1, 1, 0, 0, 1, 1]),
        lambda net, x: net.resize(x, 2, "linear"),
    ],
)
def test_what_the_driver_takes_but_tvm_keeps_has_tvm_as_its_origin(form):
    net = Net()
    (node,) = from_onnx(normalize(net.model(form(net, net.input(1, 16, 8, 8))))).nodes
    assert [rule.origin for rule, _ in get_target(Options(driver="25.03")).violations(node)] == ["tvm"]


def test_finding_gives_the_value_and_the_limit():
    net = Net()
    network = from_onnx(normalize(net.model(net.conv(net.input(1, 3, 8, 8), 4, 4, pads=0))))
    assert driver_refusals(get_target(Options()), network) == ["EN202: kernel 4x4; needs sides of 1, 2, 3, 5, 7 or 9"]


def test_every_fix_names_a_pass_of_the_target():
    target = get_target(Options(gates="static"))
    names = {step.name for step in [*target.prepare, *target.passes]}
    assert {rule.fix for rule in target.rules} - names == {None}


def test_default_part_is_the_one_of_eight_tops():
    assert get_target(Options()).compiler_options == {"variant": "n78", "tops": "8", "ple_ratio": "2"}
    assert get_target(Options(tops=2, sram=512)).compiler_options["sram_size"] == "524288"


@pytest.mark.parametrize(
    ("options", "words"),
    [({"driver": "24.05"}, "23.02, 25.03"), ({"tops": 8, "ple_ratio": 4}, "8/2"), ({"sram": 1000}, "1024")],
)
def test_part_that_does_not_exist_is_refused_with_the_choices(options, words):
    with pytest.raises(GraphfixError, match=words):
        get_target(Options(**options))


def window(op_type, shape, kernel, stride, pads):
    attributes = {"kernel_shape": [kernel] * 2, "strides": [stride] * 2, "pads": pads, "group": 1}
    if op_type.endswith("Pool"):
        del attributes["group"]
    return {"op": op_type, "inputs": [[1, *shape]], "out_channels": 4, "attrs": attributes}


@pytest.mark.parametrize(
    ("driver", "inside", "beyond"),
    [
        ("23.02", *(window("MaxPool", (16, 5, width), 3, 2, [0] * 4) for width in (417, 419))),
        ("23.02", *(window("AveragePool", (depth, 160, 160), 3, 1, [1] * 4) for depth in (16, 17))),
        ("23.02", *({"op": "Relu", "inputs": [[1, depth, 2, 2]], "attrs": {}} for depth in (16384, 16385))),
        ("23.02", *({"op": "Relu", "inputs": [[1, 20000, 2, width]], "attrs": {}} for width in (1, 2))),
        ("25.03", *(window("Conv", (4, 8, 8), 3, 1, [pad, 0, 0, 0]) for pad in (7, 8))),
        ("25.03", *(window("MaxPool", (16, 20, 20), 2 * pad + 1, 1, [pad] * 4) for pad in (8, 9))),
        ("25.03", *(window("MaxPool", (16, 5, width), 5, 1, [2] * 4) for width in (4080, 4081))),
    ],
)
def test_limits_in_the_source_of_the_driver_hold_to_the_last_unit(driver, inside, beyond):
    target = get_target(Options(driver=driver, tops=4))
    assert [len(driver_refusals(target, network_of(case))) for case in (inside, beyond)] == [0, 1]
