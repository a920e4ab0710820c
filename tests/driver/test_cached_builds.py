import pickle
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import pytest
from support.builds import build
from support.commands import graphfix, sandwich, silu
from support.graphs import Net, random_feeds
from support.project import files_in
from threadpoolctl import threadpool_limits

import graphfix as gf
from graphfix.ir.runtime import Session

pytestmark = pytest.mark.usefixtures("in_scratch_folder")


@pytest.fixture
def demo(models):
    def run(*flags):
        shutil.rmtree("build", ignore_errors=True)
        data = ["--calib", models / "shapes" / "calib", "--calib-count", 10]
        assert graphfix("run", models / "shapes_detector.onnx", *data, *flags).status == 0
        return files_in(Path("build"))

    return run


def forbidding(*names):
    module = "graphfix.passes.activations.fitter"
    return mock.patch.multiple(module, **dict.fromkeys(names, mock.Mock(side_effect=AssertionError("not cached"))))


def test_a_cached_build_is_the_uncached_one_and_runs_no_model(demo, phase_cache):
    uncached = demo("--no-cache")
    assert not phase_cache.exists()
    assert demo() == uncached
    with mock.patch.object(Session, "__init__", side_effect=AssertionError("not cached")):
        assert demo() == uncached
        assert demo("--host", "aarch64")["npu.tflite"] == uncached["npu.tflite"]
        assert demo("--clock", "800MHz")["report.json"] != uncached["report.json"]


def test_whichever_entries_are_damaged_the_build_is_the_same(tmp_path, phase_cache):
    net = Net()
    x = net.silu(net.conv(net.input(1, 3, 16, 16), 16, 3, 2))
    model = net.model(net.conv(net.silu(net.conv(net.Add(x, net.attention(x)), 16, 3)), 4))
    uncached = files_in(build(model, tmp_path, count=16).folder)
    assert files_in(build(model, tmp_path, count=16, cache=True).folder) == uncached
    by_age = sorted(phase_cache.iterdir(), key=lambda path: path.stat().st_mtime_ns)
    for damaged in [*([path] for path in by_age), *(by_age[at:] for at in range(1, len(by_age), 2))]:
        for path in damaged:
            path.write_bytes(path.read_bytes()[:-1])
        assert files_in(build(model, tmp_path, count=16, cache=True).folder) == uncached


def test_a_build_with_other_blas_threads_is_not_reused(demo, models):
    uncached = demo("--no-cache")
    with threadpool_limits(2, "blas"):
        options = gf.Options(calib_count=10)
        gf.compile(models / "shapes_detector.onnx", "other", options, calib=models / "shapes" / "calib")
    with forbidding("effects_in"), pytest.raises(gf.GraphfixError, match="not cached"):
        gf.compile(models / "shapes_detector.onnx", "other", options, calib=models / "shapes" / "calib")
    assert demo() == uncached


def test_another_budget_reuses_the_prices_and_the_fits(tmp_path):
    model = sandwich(silu, silu, size=48)
    loose = build(model, tmp_path / "loose", max_cycles="9M", cache=True)
    tight = loose.report.frontier.points[0].flags.split()[1]
    with forbidding("priced", "fit_pieces", "effects_in"):
        cached = build(model, tmp_path / "cached", max_cycles=tight, cache=True)
    assert cached.tflites() == build(model, tmp_path / "uncached", max_cycles=tight, cache=False).tflites()
    assert cached.tflites() != loose.tflites()


def with_other_weights(model):
    (changed := onnx.ModelProto()).CopyFrom(model)
    last = changed.graph.initializer[-1]
    last.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(last) * 2, last.name))
    return changed


def test_whatever_changes_the_result_changes_the_key(tmp_path):
    model = sandwich(silu)
    samples = random_feeds(model, 12)
    first = build(model, tmp_path, samples, cache=True).tflites()
    one_other = [*samples[:5], *random_feeds(model, 1, seed=7), *samples[6:]]
    flags = [{"seed": 1}, {"silu": "plain"}, {"symmetric": True}, {"ranges": "mse"}, {"weight_bits": 4}]
    cases = [(with_other_weights(model), samples, {}), (model, one_other, {}), *((model, samples, f) for f in flags)]
    for each, data, options in cases:
        cached, uncached = (build(each, tmp_path, data, cache=on, **options).tflites() for on in (True, False))
        assert cached == uncached != first, options


def test_a_users_own_pass_is_never_cached(tmp_path):
    calls = []

    class Counting(gf.Pass):
        name, fidelity = "counting", gf.Fidelity.EXACT

        def apply(self, context):
            calls.append(context)

    for _ in range(2):
        build(sandwich(silu), tmp_path, passes=["default", Counting()], cache=True)
    assert len(calls) == 2


def test_the_cache_holds_no_sample_and_no_map_of_one(tmp_path, phase_cache):
    """Only the sample that the build ships has the image's size."""
    model, shapes = sandwich(silu, size=46), []

    class Noting(pickle.Pickler):
        def reducer_override(self, value):
            if isinstance(value, np.ndarray):
                shapes.append(value.shape)
            return NotImplemented

    built = build(model, tmp_path, count=16, cache=True)
    with Path("sink").open("wb") as sink:
        for path in phase_cache.iterdir():
            Noting(sink).dump(pickle.loads(content := path.read_bytes()[32:]))
            assert not any(x.tobytes()[:32] in content for feeds in built.samples for x in feeds.values())
    assert shapes
    assert [shape for shape in shapes if 46 in shape or 46 * 46 in shape] == []
