import json
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from support.builds import build
from support.commands import relu, sandwich, saved, silu
from support.graphs import random_feeds

import graphfix as gf

pytestmark = pytest.mark.usefixtures("in_scratch_folder")


@dataclass(frozen=True)
class MishToLeakyRelu(gf.Rewrite):
    """Replace Mish with LeakyRelu. Outputs change."""

    name = "mish-to-leaky-relu"
    fidelity = gf.Fidelity.APPROXIMATE
    pattern = gf.op("Mul", "x", gf.op("Tanh", gf.op("Softplus", "x")))
    alpha: float = 0.1

    def rewrite(self, match: gf.Match, build: gf.Builder) -> gf.Tensor:
        return build.op("LeakyRelu", match["x"], alpha=self.alpha)


def mish(net, x):
    return net.Mul(net.Tanh(net.Softplus(x)), x)


def on_relu(rewrite, **fields):
    fields = {"name": "mine", "fidelity": gf.Fidelity.EXACT, "pattern": gf.op("Relu", "x"), "rewrite": rewrite} | fields
    return type("Mine", (gf.Rewrite,), fields)()


def test_every_public_name_exists():
    assert all(getattr(gf, name) for name in gf.__all__)
    assert (Path(gf.__file__).parent / "py.typed").exists()


def test_a_users_pass_runs_on_models_and_paths():
    model = sandwich(mish)
    before = model.SerializeToString()
    gf.save(model, "model.onnx")
    results = [gf.run(source, [MishToLeakyRelu(alpha=0.25)]) for source in (model, "model.onnx", Path("model.onnx"))]
    assert results[0] == results[1] == results[2]
    assert gf.testing.op_types(results[0]) == ["Conv", "LeakyRelu", "Conv"]
    assert results[0].graph.node[1].attribute[0].f == 0.25
    assert model.SerializeToString() == before


def test_a_users_pass_and_target_go_through_lint_and_a_build(tmp_path):
    options = {"passes": [MishToLeakyRelu(), "default"], "target": replace(gf.base_target("ethos-n78"), name="mine")}
    assert [finding.fix for finding in gf.lint(sandwich(mish), gf.Options(**options))] == ["mish-to-leaky-relu"]
    built = build(sandwich(mish), tmp_path, **options)
    assert [op for op in gf.testing.op_types(built.onnx()) if "Linear" not in op] == ["Conv", "LeakyRelu", "Conv"]
    assert built.manifest["target"] == "mine"
    assert "mish-to-leaky-relu(alpha=0.1)" in json.dumps(built.manifest)


def test_passes_by_name_take_options():
    def kernels(passes):
        result = gf.run(sandwich(lambda net, x: net.conv(x, 32, 4, pads=[1, 1, 2, 2])), passes)
        return {weight.dims[-1] for weight in result.graph.initializer if len(weight.dims) == 4}

    assert kernels("lower-conv") == kernels("default") == {3, 5}
    assert kernels(["lower-conv(kernel_sizes=[1, 3, 7])"]) == {3, 7}


def test_a_fitted_pass_uses_the_samples_or_warns():
    model = sandwich(silu, size=8)
    fitted = gf.run(model, "silu-to-leaky-relu", calib=random_feeds(model, 2))
    with pytest.warns(UserWarning, match="generated"):
        assert gf.run(model, "silu-to-leaky-relu", options=gf.Options(calib_count=2)) != fitted
    with pytest.raises(gf.GraphfixError, match="list of samples"):
        gf.run(model, "silu-to-leaky-relu", calib=np.zeros((1, 16, 8, 8)))


@pytest.mark.parametrize(
    ("passes", "message"),
    [
        ("fold-pda", "did you mean 'fold-pad'"),
        ("align-channels(multipel=8)", "its options are multiple"),
        ("align-channels(multiple=many)", "takes a whole number"),
        ("align-channels(multiple=open('f', 'w'))", "is not a pass such as"),
        ("silu-to-leaky-relu(mode=best)", "takes auto or fit or fine or clip"),
        ([print], "neither a pass"),
        (on_relu(lambda *_: None, fidelity="exact"), "must set `name`, and `fidelity`"),
        (on_relu(lambda *_: None, pattern="Relu"), "must set `pattern`"),
        (on_relu(lambda *_: 1 / 0), "pass mine failed: at node 'Relu_1': division by zero"),
        (on_relu(lambda _, match, build: build.op("Relu", match["x"])), "pass mine failed: still rewriting"),
        (on_relu(lambda _, match, build: build.op("Flatten", match["x"])), "pass mine failed.*shape"),
        (on_relu(lambda _, match, build: build.op("Rleu", match["x"])), "pass mine failed.*Rleu"),
        (on_relu(lambda _, match, build: build.op("Elu", match["x"], alfa=1.0)), "pass mine.*alfa"),
        (on_relu(lambda _, match, build: match["y"]), "pass mine failed.*'y'"),
    ],
)
def test_a_faulty_pass_is_named(passes, message):
    with pytest.raises(gf.GraphfixError, match=message):
        gf.run(sandwich(relu), passes)


def test_save_and_load_keep_the_model():
    path = saved(Path("모델 1.onnx"), relu)
    gf.save(gf.load(path), "copy.onnx")
    assert onnx.load("copy.onnx") == sandwich(relu)


class TestTestingHelpers:
    model = gf.testing.parse(
        "net (float[1,4,6,6] x) => (float[1,8,6,6] y) { c = Conv(x, w)\n y = Relu(c) }", w=(8, 4, 1, 1)
    )
    right = on_relu(lambda _, match, build: build.op("Clip", match["x"], 0.0))
    wrong = on_relu(lambda _, match, build: build.op("Clip", match["x"], 0.01))
    shy = on_relu(lambda _, match, build: match.decline("too risky"))

    def test_they_pass_what_is_right(self):
        assert gf.testing.op_types(gf.testing.assert_rewrites(self.model, self.right)) == ["Conv", "Clip"]
        gf.testing.assert_rewrites(self.model, self.wrong, tolerance=0.01)
        gf.testing.assert_unchanged(self.model, self.shy, declined="risky")

    def test_they_fail_what_is_wrong(self):
        with pytest.raises(AssertionError, match="an output changed"):
            gf.testing.assert_rewrites(self.model, self.wrong)
        with pytest.raises(AssertionError, match="an output changed"):
            gf.testing.assert_rewrites(self.model, on_relu(lambda _, match, build: build.op("Sqrt", match["x"])))
        with pytest.raises(AssertionError, match=r"nothing was rewritten.*too risky"):
            gf.testing.assert_rewrites(self.model, self.shy)
        with pytest.raises(AssertionError, match="tolerance="):
            gf.testing.assert_rewrites(sandwich(mish), MishToLeakyRelu())
        with pytest.raises(AssertionError, match="mine rewrote"):
            gf.testing.assert_unchanged(self.model, self.right)
        with pytest.raises(AssertionError, match="no reason holds"):
            gf.testing.assert_unchanged(self.model, self.shy, declined="slow")
        with pytest.raises(gf.GraphfixError, match="not ONNX text"):
            gf.testing.parse("net (")
