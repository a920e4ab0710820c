"""Each task goes from a trained model to a verdict, a score and C results that agree with Python's."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image
from support.builds import generated_samples, predictor_of
from support.c_library import LibraryError, as_ppm, call, cmake
from support.c_results import assert_python_gives_the_same, assert_same_results, resized
from support.commands import graphfix as command
from support.graphs import Net
from support.task_models import TASKS

import graphfix
from graphfix.data.images import read_image
from graphfix.deploy.project import deploy
from graphfix.evaluate.maps import UNSEEN

LEAST_POINTS = {"segmenter": 70, "oriented": 70, "scrfd": 80, "yunet": 80, "semantic": 85, "enlarger": 28, "reader": 90}


@pytest.fixture(scope="module")
def project_of(task_of_its_own, demo_project):
    def project(name):
        task = task_of_its_own(name)
        if not (folder := task.folder / "library").exists():
            deploy(task.build, folder)
        return folder

    return project


@pytest.mark.parametrize("name", TASKS)
def test_a_task_is_found_judged_scored_and_drawn(name, task_of_its_own):
    task, (kind, decoder, metric) = task_of_its_own(name), TASKS[name]
    report = task.report
    assert (report["headline"]["task"], report["headline"]["decoder"], report["status"]) == (kind, decoder, "ok")
    verdict, accuracy = report["verdict"], report["accuracy"]
    assert verdict["metric"] == accuracy["metric"] == metric and accuracy["source"] > LEAST_POINTS[name]
    assert verdict["kept"] == pytest.approx(accuracy["build"] / accuracy["source"], abs=0.05)
    assert f"Read with the {decoder} decoder" in (task.build / "report.html").read_text("utf-8")


@pytest.mark.parametrize("name", TASKS)
def test_the_library_agrees_in_the_frames_own_pixels(name, task_of_its_own, project_of, runtime):
    task = task_of_its_own(name)
    library, predictor = runtime.open(project_of(name)), predictor_of(graphfix.open_build(task.build))
    assert (library.text("task"), library.text("decoder")) == TASKS[name][:2]
    width, height = predictor.input.size
    for path, size in zip(
        task.images, [(width, height), (5 * width + 3, 4 * height), (width // 2, height // 2 + 7)], strict=False
    ):
        assert_same_results(library, predictor, resized(path, *size))
    wide = np.pad(read_image(task.images[3]), ((0, 0), (4050, 20), (0, 0)), "edge")  # Across two runs of columns.
    assert_same_results(library, predictor, wide, region=(4050, 0, 4050 + width, height))
    assert_python_gives_the_same(project_of(name), library, resized(task.images[0], width + 9, height))


def test_masks_come_straight_from_the_npus_bytes(task_of_its_own, project_of, runtime):
    library = runtime.open(project_of("segmenter")).frame(read_image(task_of_its_own("segmenter").images[0]))
    with pytest.raises(LibraryError, match="call gf_detect"):
        library.mask(0)
    count = len(library.objects(0.25).scores)
    assert library.mask(0).area > 100 and library.timings()["head"] == 0 < library.timings()["masks"]
    for spoilt, words in [
        (lambda: library.mask(count), f"none has index {count}"),
        (library.map, "gives no map: its task is instances"),
        (library.line, "gives no text"),
        (lambda: library.ranking(1), "gives no classes"),
    ]:
        with pytest.raises(LibraryError, match=words):
            spoilt()


def test_a_stretched_frame_keeps_a_turned_boxs_corners(task_of_its_own, runtime, tmp_path):
    task = task_of_its_own("oriented")
    options = graphfix.Options(calib_count=8, preprocess=graphfix.Preprocess("stretch"))
    graphfix.compile(task.path, tmp_path / "build", options, calib=task.calib)
    deploy(tmp_path / "build", tmp_path / "library")
    predictor = predictor_of(graphfix.open_build(tmp_path / "build"))
    assert_same_results(runtime.open(tmp_path / "library"), predictor, resized(task.images[0], 300, 130))


def random_maps(channels):
    net = Net()
    return net, net.conv(net.Relu(net.conv(net.input(1, 3, 24, 32), 16, 3, 2)), channels, 3)


MAPS = {
    "depth": ("inverse-depth", 1, lambda net, x: net.Exp(x)),
    "one mask": ("semantic", 1, lambda net, x: net.Sigmoid(net.Mul(x, 4.0))),
    "class numbers": ("semantic", 5, lambda net, x: net.ArgMax(x, axis=1, keepdims=0)),
    "channels last": ("semantic", 5, lambda net, x: net.Transpose(net.Softmax(x, axis=1), perm=[0, 2, 3, 1])),
    "grey picture": ("image", 1, lambda net, x: net.Sigmoid(x)),
    "blue first": ("image", 3, lambda net, x: net.Sigmoid(x)),
}


@pytest.mark.parametrize("name", MAPS)
def test_maps_of_other_forms(name, deployed):
    decoder, channels, end = MAPS[name]
    net, x = random_maps(channels)
    model, flags = net.model(end(net, x)), graphfix.Preprocess(bgr=True)
    library = deployed(model, {"decoder": decoder}, samples=generated_samples(model, flags), preprocess=flags)
    picture = np.random.default_rng(0).integers(256, size=(4, 7, 3), dtype=np.uint8).repeat(13, 0).repeat(11, 1)
    predictor = predictor_of(library.python, samples=library.built.samples[:1], decoder=decoder)
    expected = assert_same_results(library.model, predictor, picture)
    if decoder == "semantic":
        assert len(np.unique(expected.classes)) > 1
        assert (library.model.frame(picture, region=(30, 0, 40, 50)).map()[:, 0] == UNSEEN).all()


@pytest.mark.parametrize("ends_in_softmax", [False, True])
def test_a_classifier_gives_its_best_classes(ends_in_softmax, deployed):
    net, x = random_maps(12)
    logits = net.Mul(net.Flatten(net.GlobalAveragePool(x)), 9.0)
    model = net.model(net.Softmax(logits) if ends_in_softmax else logits)
    onnx.helper.set_model_props(model, {"task": "classify"})
    library = deployed(model)
    chances = predictor_of(library.python).on_feeds(feeds := library.built.samples[0]).scores
    best = np.argsort(-chances, kind="stable")[:4].tolist()
    ranking = library.model.run(feeds).ranking(4)
    assert list(ranking) == best and list(ranking.values()) == pytest.approx(chances[best], abs=1e-5)
    assert sum(library.model.ranking(99).values()) == pytest.approx(1)


def run_model_of(project, runtime):
    """Linked with the runtime that is already compiled."""
    (file,), includes = project.glob("*.gfm"), [f"-I{project / each}" for each in ("include", "runtime")]
    defines = (
        f'-DMODEL_HEADER="gf_{file.stem}.h"',
        f"-DMODEL_DEFINITION=gf_{file.stem}_definition",
        f'-DMODEL_FILE="{file.name}"',
    )
    library = runtime.open(project) and project / "library.so"
    call(
        "cc",
        *includes,
        *defines,
        "-DMODEL_CYCLES=0",
        *(project / "examples" / f"{name}.c" for name in ("run_model", "results", "support")),
        library,
        "-lm",
        "-o",
        project / "run_model",
    )
    return project / "run_model"


def flat(value):
    if isinstance(value, dict):
        return [(key, *item) for key in sorted(value) if key != "name" for item in flat(value[key])]
    return (
        [(at, *item) for at, each in enumerate(value) for item in flat(each)] if isinstance(value, list) else [(value,)]
    )


@pytest.mark.parametrize("name", TASKS)
def test_run_model_prints_what_predict_does(name, task_of_its_own, project_of, runtime, tmp_path):
    task = task_of_its_own(name)
    program = run_model_of(shutil.copytree(project_of(name), tmp_path / "library"), runtime)
    ppm = as_ppm(read_image(task.images[0]), tmp_path / "a.ppm")
    ours, (entry,) = flat(json.loads(call(program, ppm))), command("predict", task.build, ppm, "--json").json
    theirs = flat(list(entry.values())[-1])
    assert [each[:-1] for each in ours] == [each[:-1] for each in theirs] != []
    # A grey level that lies just between two int8 steps may go to either.
    assert [each[-1] for each in ours] == pytest.approx([each[-1] for each in theirs], abs=0.01)
    assert json.loads(call(program, ppm, "--bench", 2))["step_ms"]["objects"] > 0
    saved = subprocess.run([program, ppm, "--map", tmp_path / "map.pnm"], capture_output=True, check=False)
    if name in ("semantic", "enlarger"):
        assert Image.open(tmp_path / "map.pnm").width == 96 * (1 + (name == "enlarger"))
    else:
        assert saved.returncode == 1 and b"gives no map" in saved.stderr


def test_masks_and_maps_allocate_nothing_and_stay_in_bounds(project_of, tmp_path):
    names = "segmenter", "semantic", "enlarger", "reader"
    settings = [f"-D{name.upper()}={project_of(name)}" for name in names]
    programs = Path(__file__).with_name("task_programs")
    folder = cmake(programs, tmp_path, *settings, flags="-O1 -fsanitize=address,undefined -fno-sanitize-recover=all")
    assert call(folder / "results", cwd=folder) == "passed\n"
