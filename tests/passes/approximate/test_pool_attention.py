import numpy as np
import pytest
from support.attention_forms import block, matching
from support.builds import build
from support.graphs import Net, random_feeds
from support.rewriting import apply, plan

import graphfix
from graphfix.config.plan import Plan
from graphfix.driver.rewriting import run_with_outcomes
from graphfix.ir.runtime import Session
from graphfix.passes import PoolAttention

FORMS = {
    "by channels": lambda net, x: net.attention(x, key=8),
    "by tokens": block,
    "areas with a bias": lambda net, x: block(net, x, areas=2, bias=np.random.default_rng(0).normal(size=(2, 48, 48))),
}


def model_of(attend, height=8, width=12, kernel=1):
    net = Net()
    return net.model(
        net.conv(attend(net, net.conv(net.conv(net.input(1, 3, height, width), 64, kernel), 32, kernel)), 64, 3)
    )


@pytest.mark.parametrize("form", FORMS)
def test_it_is_exact_where_each_square_is_flat_and_close_where_it_nearly_is(form):
    model = model_of(FORMS[form])
    unfitted = apply(model, PoolAttention())
    pooled, (outcome,) = unfitted.model, unfitted.outcomes
    assert len(outcome.rewritten) == 1
    ((name, noise),) = random_feeds(model, 1)[0].items()
    flat = noise[..., ::2, ::2].repeat(2, 2).repeat(2, 3)

    def error(image):
        (before,), (after,) = (Session(each).run({name: image}).values() for each in (model, pooled))
        return np.abs(after - before).max() / np.abs(before).max()

    assert error(flat) < 1e-5 < error(flat + 0.05 * noise) < 0.05


@pytest.mark.parametrize(
    ("attend", "height", "words"),
    [
        (block, 7, "whole squares"),
        (lambda net, x: block(net, x, areas=4), 12, "whole squares"),
        (lambda net, x: block(net, x, axis=2), 8, "not two MatMuls"),
    ],
)
def test_a_block_that_cannot_be_pooled_stays_exact(attend, height, words):
    _, (outcome,) = run_with_outcomes(model_of(attend, height), PoolAttention(), None, None)
    assert not outcome.rewritten and words in " ".join(outcome.declined.values())


def test_the_cpu_has_a_quarter_of_the_work_and_a_plan_can_choose_it(tmp_path):
    model = model_of(block, kernel=3)
    exact = build(model, tmp_path / "exact", attention="cpu").report
    (site,) = (node.source for node in exact.nodes if node.op == "Softmax")
    for name, options in {"flag": {"attention": "pooled"}, "plan": {"plan": Plan(attention={site: "pooled"})}}.items():
        stages = build(model, tmp_path / name, **options).report.stages
        assert [stage.name for stage in stages] == ["npu", "cpu_1", "npu_1"]
        assert 4 * stages[1].macs == exact.stages[1].macs


def test_the_fit_gives_back_what_each_pixel_takes_from_itself():
    model = model_of(lambda net, x: matching(net, x, sharpness=1.0))
    assert apply(model, PoolAttention(), samples=32).error() < 0.7 * apply(model, PoolAttention()).error()


def test_lint_takes_it_as_it_takes_exact_attention():
    found = [graphfix.lint(model_of(block, kernel=3), graphfix.Options(attention=mode)) for mode in ("pooled", "cpu")]
    assert {each.severity for each in found[0]} == {each.severity for each in found[1]}


@pytest.mark.parametrize("driver", ["23.02", "25.03"])
def test_the_cpu_reads_only_what_it_needs_and_does_all_the_moves(driver):
    net = Net()
    model = net.model(net.conv(net.attention(net.conv(net.input(1, 3, 20, 20), 128), key=32), 16))
    first, middle, last = (each.network for each in plan(model, attention="pooled", driver=driver).stages)
    assert sorted(tensor.shape for tensor in middle.inputs) == [[1, 64, 20, 20], [1, 192, 10, 10]]
    assert not {"Split", "Reshape"} & {node.op for node in [*first.nodes, *last.nodes]}
