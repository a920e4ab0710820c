"""The library reads only the parts of the NPU's outputs that it needs, and its results are those of reading all."""

import json
import platform

import numpy as np
import onnx
import pytest
from support.builds import build, generated_samples, predictor_of
from support.c_library import LibraryError
from support.c_results import assert_same_results
from support.commands import graphfix as command
from support.graphs import Net
from support.heads import nms_rows, top_k_rows
from support.sparse_detectors import HEADS, detector, detector_build
from support.stand_in import LINE, StandIn

import graphfix
from graphfix.artifact.manifest import Manifest
from graphfix.artifact.reader import Stages
from graphfix.deploy.project import deploy
from graphfix.deploy.stored_build import DeployOptions

THRESHOLDS = (-1, 0.001, 0.0499, 0.05, 0.051, 0.1, 0.25, 0.6, 0.9)


def sums_of(built):
    return [port for port in built.manifest["stages"][0]["outputs"] if port["score_sum"]]


def opened(built, runtime):
    deploy(built.folder, project := built.folder.with_name("library"), options=DeployOptions(force=True))
    return runtime.open(project)


def assert_identical(ours, theirs):
    for name, values in vars(theirs).items():
        np.testing.assert_array_equal(getattr(ours, name), values, name)


@pytest.mark.parametrize("head", HEADS)
def test_score_sums_change_no_result(head, runtime, tmp_path):
    summed, plain = (detector_build(head, tmp_path / runner, runner=runner) for runner in ("driver", "tvm"))
    assert (len(sums_of(summed)), sums_of(plain)) == (2, [])
    ours, theirs = opened(summed, runtime), opened(plain, runtime)
    ours.call("self_check")
    for feeds in summed.samples[:2]:
        theirs.run(feeds)
        scores = np.unique(theirs.objects(0.05).scores)
        assert len(scores) > 5
        for confidence in (*THRESHOLDS, *scores[::3], *np.nextafter(scores[::3], 0, dtype=np.float32)):
            assert_identical(ours.run(feeds).objects(confidence), theirs.objects(confidence))
    assert ours.timings()["head"] == 0
    for name, values in ours.outputs().items():  # After a run that read only some lines.
        np.testing.assert_array_equal(values, theirs.outputs()[name])


def test_a_score_sum_is_what_its_manifest_says(tmp_path):
    built = detector_build("classes", tmp_path)
    manifest = Manifest.read(built.folder)
    stages = Stages.checked(built.folder, manifest)
    (ports,) = stages.run_ports(manifest.stages[0], built.samples[0])
    for port in manifest.stages[0].outputs[-2:]:
        assert port.name is None and 0 < (ports[port.port] > -128).mean() < 0.9
        np.testing.assert_array_equal(ports[port.port], port.score_sum.of(ports[port.score_sum.port]))


def edit_sums(built, **fields):
    manifest = built.manifest
    for port in manifest["stages"][0]["outputs"][-2:]:
        port["score_sum"] |= fields
    (built.folder / "manifest.json").write_text(json.dumps(manifest))


def test_a_sum_that_is_too_low_hides_objects_and_fails_both_checks(runtime, tmp_path):
    built = detector_build("classes", tmp_path)
    board = built.folder / "npu_expected.npz"
    assert command("compare", built.folder, board).status == 0
    edit_sums(built, floor=-128)
    library = opened(built, runtime).run(built.samples[0])
    assert len(library.objects(0.06).scores) < (library.objects(-1).scores > 0.06).sum()
    with pytest.raises(LibraryError, match="less than the sum of the scores"):
        library.call("self_check")
    assert command("compare", built.folder, board).status == 1
    edit_sums(built, channels=[999])
    with pytest.raises(graphfix.GraphfixError, match="damaged: the score sum"):
        graphfix.open_build(built.folder)


@pytest.mark.parametrize("head", [name for name in HEADS if "top-k" in name])
def test_a_top_k_head_lists_the_rows_that_the_model_does(head, runtime, tmp_path):
    built = detector_build(head, tmp_path)
    library = opened(built, runtime)
    library.call("set_multi_label", "best" in head)  # The model decides that.
    for feeds in built.samples[:3]:
        (rows,) = next(iter(built.run(feeds).values()))
        found = library.run(feeds).objects(0)
        assert len(np.unique(rows[:, 4])) < len(rows)  # So the order of ties counts.
        np.testing.assert_array_equal(found.classes, rows[:, 5])
        np.testing.assert_allclose(found.scores, rows[:, 4], atol=1e-6)
        np.testing.assert_allclose(found.boxes, rows[:, :4].clip(0, 256), atol=1e-3)


@pytest.mark.parametrize(
    "rows",
    [
        lambda net, *tables: net.Min(top_k_rows(net, *tables), 1e4),
        lambda net, boxes, scores: top_k_rows(net, boxes, net.Softmax(scores, axis=2)),
        nms_rows,
    ],
)
def test_a_head_that_does_more_than_pick_rows_is_run_whole(rows, deployed):
    library = deployed(detector(rows), {"decoder": "end-to-end"}, force=True)
    assert "after the whole head" in library.notes["Results"] and not sums_of(library.built)


@pytest.mark.ethos_n
@pytest.mark.skipif(platform.machine() != "x86_64", reason="the stand-in counts loads only on x86-64")
@pytest.mark.parametrize("release", ["23.02", "25.03"])
def test_a_stand_in_driver_sees_few_wide_reads(release, sdk_of, tmp_path):
    built = detector_build("classes", tmp_path, sdk=sdk_of(release))
    assert "and read back" in built.report.compiles[0].detail
    board, feeds = StandIn(built.folder, sdk_of(release), tmp_path), built.samples[0]
    board.simulate(feeds)
    sizes = {port["name"]: np.prod(port["shape"]) for port in built.manifest["stages"][0]["outputs"] if port["name"]}
    found, few, _ = board.reads(lambda model: model.run(feeds).objects(0.6))
    assert len(found.scores) and 0 < few < sum(sizes.values()) / 5
    _, every, loads = board.reads(
        lambda model: [model.run(feeds).objects(0.001), model.outputs(), model.objects(0.001)]
    )
    assert every == sum(sizes.values()) and loads <= every / 16 and every % LINE == 0


def upsampled(channels, end, mode="linear", coordinates=None):
    net = Net()
    x = net.conv(net.Relu(net.conv(net.Relu(net.conv(net.input(1, 3, 192, 256), 16, 3, 2)), 16, 3, 2)), channels, 3)
    return net.model(end(net, net.resize(net.Mul(x, 3.0), 4, mode, coordinates)))


def to_nhwc(net, x):
    return net.Transpose(x, perm=[0, 2, 3, 1])


UPSAMPLED = {
    "logits": (5, lambda net, x: x, "linear", "align_corners"),
    "softmax": (5, lambda net, x: net.Softmax(to_nhwc(net, x), axis=3)),
    "one mask": (1, lambda net, x: net.Sigmoid(x)),
    "class numbers": (5, lambda net, x: net.ArgMax(x, axis=1, keepdims=0), "linear", "align_corners"),
    "nearest": (5, lambda net, x: net.Softmax(x, axis=1), "nearest"),
}


@pytest.mark.parametrize("name", [*UPSAMPLED, "other arithmetic"])
def test_a_last_upsampling_is_left_to_the_pixels_that_need_it(name, deployed):
    model = upsampled(*UPSAMPLED.get(name, (5, lambda net, x: net.Softmax(net.Abs(x), axis=1))))
    flags = graphfix.Preprocess()
    library = deployed(model, {"decoder": "semantic"}, samples=generated_samples(model, flags), preprocess=flags)
    assert library.built.manifest["stages"][0]["outputs"][0]["shape"][1:3] == [48, 64]
    assert library.notes["Results"].endswith("only where classes meet") == (name in UPSAMPLED)
    picture = np.random.default_rng(0).integers(256, size=(6, 9, 3), dtype=np.uint8).repeat(53, 0).repeat(47, 1)
    predictor = predictor_of(library.python, samples=library.built.samples[:1], decoder="semantic")
    assert len(np.unique(assert_same_results(library.model, predictor, picture).classes)) > 1
    before = library.model.frame(picture).map()
    assert (library.model.timings()["head"] == 0) == (name in UPSAMPLED)
    library.model.outputs()
    np.testing.assert_array_equal(library.model.map(), before)
    library.assert_same_outputs()


def test_two_classes_leave_the_npu_as_one_map(deployed):
    net = Net()
    model = net.model(net.Softmax(net.conv(net.Relu(net.conv(net.input(1, 3, 128, 128), 16, 3)), 2, 3), axis=1))
    library = deployed(model, {"decoder": "semantic"})
    assert [port["shape"] for port in library.built.manifest["stages"][0]["outputs"]] == [[1, 128, 128, 1]]
    assert library.built.error() < 0.02
    library.assert_same_outputs()


def test_stages_share_the_scale_and_the_buffer_of_what_skips_the_cpu(deployed):
    net = Net()
    skip = net.Relu(net.conv(net.input(1, 3, 32, 32), 32, 3))
    deep = net.Relu(net.conv(net.Sin(net.conv(skip, 16)), 32, 3))
    library = deployed(net.model(net.conv(net.Concat(skip, net.Mul(deep, 1.5), axis=1), 64, 3)))
    first, _, second = library.built.manifest["stages"]
    (made,), (taken,) = ([p for p in side if p["shape"][3] == 32] for side in (first["outputs"], second["inputs"]))
    assert made | {"port": None} == taken | {"port": None}
    library.assert_same_outputs()
    assert "to_npu_1" not in {*library.model.timings(), *(step.name for step in library.built.report.frame.steps)}
    assert library.built.error() < 0.05


def test_a_decoder_that_only_deploy_is_given_has_no_sums(tmp_path):
    make, decoding = HEADS["objectness"]
    built, anchors = build(make(), tmp_path, count=4), ",".join(map(str, decoding["anchors"]))
    assert not sums_of(built)
    assert (
        "give `run` these flags too"
        in command("deploy", built.folder, "-o", tmp_path / "library", "--anchors", anchors).out
    )
    onnx.save(built.source, path := tmp_path / "model.onnx")
    unknown, known = (
        command("profile", path, "--json", *flags).json["frame"] for flags in ([], ["--anchors", anchors])
    )
    assert known["latency_ms"] < unknown["latency_ms"] / 2


@pytest.mark.parametrize("end", [lambda net, x: x, to_nhwc])
def test_two_logits_that_are_outputs_are_read_by_their_difference(end, deployed):
    net, flags = Net(), graphfix.Preprocess()
    logit = net.Conv(net.input(1, 3, 96, 128), np.array([1, -1, 0.0]).reshape(1, 3, 1, 1))
    model = net.model(end(net, net.Conv(logit, np.array([9, -8.0]).reshape(2, 1, 1, 1), [0.0, 0.3])))
    library = deployed(
        model, samples=generated_samples(model, flags), preprocess=flags, scoring={"decoder": "semantic"}
    )
    ports = library.built.manifest["stages"][0]["outputs"]
    assert [(port["shape"][3], port["difference_of"]) for port in ports] == [(2, None), (1, "output_0")]
    assert library.notes["Results"].endswith("by the two classes' difference")
    picture = np.random.default_rng(0).integers(256, size=(6, 8, 3), dtype=np.uint8).repeat(16, 0).repeat(16, 1)
    region, predictor = (0, 0, 128 * 5, 96 * 5), predictor_of(library.python)
    enlarged = picture.repeat(5, 0).repeat(5, 1)  # Its sharp edges saturate the difference.
    found = library.model.frame(enlarged, region=region).map()[..., 0]
    assert library.model.timings()["head"] == 0 and 0.2 < found.mean() < 0.8
    np.testing.assert_array_equal(found, assert_same_results(library.model, predictor, enlarged, region).classes)
    library.model.call("self_check")
