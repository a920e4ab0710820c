import pytest
from support.builds import build
from support.graphs import Net
from support.rewriting import plan

from graphfix import GraphfixError

WIDE = 32


def heavy(net, x):
    return net.Relu(net.conv(x, WIDE, 3))


def start():
    net = Net()
    return net, heavy(net, net.input(1, WIDE, 12, 12))


def detector():
    """Its neck's last tensor, and a model with two branches of two convs and a decoding tail."""
    net, x = start()
    neck = net.Relu(net.conv(net.Concat(x, heavy(net, x), axis=1), WIDE))
    boxes, scores = (net.Reshape(net.conv(heavy(net, neck), count), [1, count, -1]) for count in (4, 3))
    return neck, net.model(net.Concat(net.Mul(boxes, 32.0), net.Sigmoid(scores), axis=1))


def test_late_cut_leaves_only_the_decoding():
    result = plan(detector()[1]).assert_exact()
    assert result.devices == ["npu", "cpu"]
    assert sorted(result.refused) == ["Concat", "Mul", "Reshape", "Reshape", "Sigmoid"]


@pytest.mark.parametrize("by_name", [False, True])
def test_cut_at_the_neck_puts_the_whole_head_on_the_cpu(by_name, tmp_path):
    neck, model = detector()
    built = build(model, tmp_path, cut=[neck] if by_name else "neck")
    assert [port["name"] for port in built.manifest["stages"][0]["outputs"]] == [neck]
    assert built.cpu_ops.count("Conv") == 4
    assert all("--cut" in node.reason for node in built.report.nodes if node.reason and node.op == "Conv")
    assert built.error() < 0.05


def test_head_stays_as_the_user_wrote_it():
    net, x = start()
    result = plan(net.model(net.conv(net.silu(net.conv(x, 5, 4)), 3)), cut=[x]).assert_exact()
    assert result.refused == ["Conv", "Sigmoid", "Mul", "Conv"]


def test_cut_may_reach_past_the_default():
    net, x = start()
    scores = net.Sigmoid(net.conv(x, 3))
    model = net.model(net.Flatten(scores))
    assert (plan(model).refused, plan(model, cut=[scores]).refused) == (["Sigmoid", "Flatten"], ["Flatten"])


def test_cut_at_a_tensor_that_a_preparing_pass_removes():
    net, x = start()
    kept = net.Identity(x)
    assert plan(net.model(net.conv(kept, 4)), cut=[kept]).assert_exact().refused.count("Conv") == 1


def test_cut_at_an_unknown_tensor_suggests_a_name():
    neck, model = detector()
    with pytest.raises(GraphfixError, match=f"no tensor '{neck}x'; did you mean '{neck}'"):
        plan(model, cut=[f"{neck}x"])


def test_every_cpu_node_has_a_reason_and_a_refused_one_its_rule(tmp_path):
    net, x = start()
    built = build(net.model(net.Softmax(net.conv(heavy(net, net.Sin(x)), 4))), tmp_path)
    assert built.stages == ["npu", "cpu_1", "npu_1", "head"]
    assert all(bool(node.reason) == (not node.stage.startswith("npu")) for node in built.report.nodes)
    assert [(node.op, node.rule) for node in built.report.nodes if node.reason] == [("Sin", "EN101"), ("Softmax", None)]


def test_shortcut_around_a_cpu_node_makes_no_cycle(tmp_path):
    net, x = start()
    built = build(net.model(heavy(net, net.Add(x, heavy(net, net.Sin(x))))), tmp_path)
    assert built.stages == ["npu", "cpu_1", "npu_1"]
    assert built.error() < 0.05


@pytest.mark.parametrize("seed", range(20))
def test_each_stage_of_a_random_graph_reads_only_what_came_before(seed):
    net, x = start()
    tensors = [x]
    for _ in range(12):
        a, b = net.rng.choice(tensors[-4:], 2).tolist()
        tensors.append([net.Sin, lambda a: heavy(net, a), lambda a, b=b: net.Add(a, b)][net.rng.integers(3)](a))
    result = plan(net.model(*(heavy(net, tensor) for tensor in tensors[-3:])))
    known = {net.inputs[0].name}
    for stage in result.stages:
        assert {tensor.name for tensor in stage.network.inputs} <= known
        known |= {tensor.name for tensor in stage.network.outputs}
    assert sum(len(stage.network.nodes) for stage in result.stages) == len(result.ops)


@pytest.mark.parametrize(
    ("island", "words"),
    [(lambda net, x: net.Relu(x), "computes nothing"), (lambda net, x: net.conv(x, WIDE, group=WIDE), "too small")],
)
def test_island_not_worth_its_transfers_stays_on_the_cpu(island, words):
    net, x = start()
    result = plan(net.model(heavy(net, net.Cos(island(net, net.Sin(x))))))
    assert result.devices == ["npu", "cpu", "npu"]
    assert [reason.text for reason in result.reasons.values() if words in reason.text]


def test_towers_that_share_no_tensor_are_stages_of_their_own(tmp_path):
    net, left = start()
    built = build(net.model(left, heavy(net, net.input(1, WIDE, 12, 12))), tmp_path)
    assert built.stages == ["npu", "npu_1"]
    assert built.error() < 0.05


def test_input_and_constant_that_are_outputs_pass_through(tmp_path):
    net, x = start()
    built = build(net.model(x, net.inputs[0].name, net.Identity(net.random(3))), tmp_path)
    assert built.stages == ["npu", "head"]
    assert built.error() < 0.05
