import json

import pytest
from support.commands import sandwich, silu
from support.rewriting import plan

from graphfix import GraphfixError, Options
from graphfix.config.plan import Plan

VERSION_1 = """{"format": "graphfix-plan", "format_version": 1, "cut": "late", "rewrites": ["fold-stem"],
 "attention": {}, "resizes": {}, "activations": {"Mul_2": "clip", "Mul_5": "fine"}, "prune": {}}"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_edited_plan_sets_each_site(encoding, tmp_path):
    (path := tmp_path / "plan.json").write_text(VERSION_1, encoding, newline="\r\n")
    ops = plan(sandwich(silu, silu, silu), plan=path).ops
    clip, fine, fit = ["Relu"], ["Clip", "LeakyRelu", "Clip"], ["Clip", "LeakyRelu"]
    assert [op for op in ops if op not in ("Conv", "Add")] == clip + fine + fit
    assert json.loads(Plan.read(path).to_json()) == json.loads(VERSION_1)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"clip"', '"clop"', "'Mul_2' is 'clop'; choose from"),
        ('"clip"', "[]", "choose from"),
        ("activations", "activation", "unknown key 'activation'"),
        ("Mul_5", "Mul_2", "'Mul_2' is given twice"),
        ("Mul_5", "Other", "'Other', which this model lacks"),
        ("fold-stem", "fold", "rewrite 'fold' is not one of"),
        ('"late"', '"early"', "cut takes late, neck or"),
        ('"prune": {}', '"prune": {"Conv_0": 1.5}', "a share from 0"),
        ('"prune": {}', '"prune": {"Conv_99": 0.5}', "not a layer that can be pruned"),
        (": 1,", ": 2,", "format version 2"),
        ("{}}", "{},}", "not valid JSON"),
    ],
)
def test_a_mistake_is_named(old, new, message, tmp_path):
    (path := tmp_path / "plan.json").write_text(VERSION_1.replace(old, new))
    with pytest.raises(GraphfixError, match=message):
        plan(sandwich(silu, silu), plan=path)


@pytest.mark.parametrize(
    "options",
    [
        {"optimize": "speed"},
        {"optimize": "speed", "max_drop": 1, "plan": Plan()},
        {"cut": "neck", "plan": Plan(cut=["x"])},
        {"prune": 0.5, "plan": Plan(prune={"x": 0.5})},
        {"prune": 40},
        {"weight_bits": 1},
        {"region": "encoder"},
        {"pointwise_groups": 2},
    ],
)
def test_options_that_contradict_are_refused(options):
    with pytest.raises(GraphfixError):
        Options(**options)
