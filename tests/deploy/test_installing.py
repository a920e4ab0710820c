"""The installed library, from C, C++ and Python, with its project and its build tree gone or out of sight."""

import ctypes
import json
import os
import shlex
import shutil
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from support.builds import build, generated_samples
from support.c_library import Model, as_ppm, call, cmake, parse_objects
from support.c_results import assert_python_gives_the_same, python_module
from support.frames import as_yuv
from support.graphs import Net

import graphfix
from graphfix.deploy.project import deploy

PROGRAM = """\
#include <gf_demo.h>
#include <gf_other.h>
#include <stdio.h>

int main(int count, char** paths) {
    gf_model *first, *second;
    if (count != 3 || gf_open(&gf_demo_definition, paths[1], &first) ||
        gf_open(&gf_other_definition, paths[2], &second))
        return 1;
    printf("%d %d %s %s", gf_self_check(first), gf_self_check(second), gf_task(first), gf_task(second));
    return 0;
}
"""
PROJECT = """\
cmake_minimum_required(VERSION 3.16)
project(app {language})
find_package(gf_demo REQUIRED)
find_package(gf_other REQUIRED)
add_executable(app {source})
target_link_libraries(app PRIVATE graphfix::demo graphfix::other)
file(WRITE "${{CMAKE_BINARY_DIR}}/models.txt" "${{gf_demo_MODEL_FILE}}\\n${{gf_other_MODEL_FILE}}")
"""
PRINTS = "0 0 detection classification"


@pytest.fixture(scope="module")
def classifier(demo_project, tmp_path_factory):
    net, flags, folder = Net(), graphfix.Preprocess(), tmp_path_factory.mktemp("classifier")
    model = net.model(net.Softmax(net.Flatten(net.GlobalAveragePool(net.conv(net.input(1, 3, 16, 16), 10, 3))), axis=1))
    deploy(build(model, folder, generated_samples(model, flags), preprocess=flags).folder, folder / "library", "other")
    return folder / "library"


@pytest.fixture(scope="module")
def installed(demo_project, classifier, runtime, tmp_path_factory):
    """Two models under each prefix. The second takes the runtime that came with the first."""
    folder, prefixes = tmp_path_factory.mktemp("installed"), {}
    for kind in ("static", "shared"):
        prefix, settings = folder / f"{kind} prefix", [f"-DBUILD_SHARED_LIBS={kind == 'shared'}"]
        made = runtime.archive.parent
        if kind == "shared":
            made = cmake(demo_project, folder / "made" / "demo", *settings, flags="-O0")
            assert "-O3" not in (made / "CMakeFiles/graphfix_runtime.dir/flags.make").read_text()
        call("cmake", "--install", made, "--prefix", prefix)
        settings += ["-DGRAPHFIX_INSTALLED_RUNTIME=ON", f"-DCMAKE_PREFIX_PATH={prefix}"]
        settings += [f"-DGRAPHFIX_PYTHON_DIR={prefix}/share/graphfix"]  # As a whole path, outside the prefix set here.
        made = cmake(classifier, folder / "made" / kind, *settings, target="graphfix_model_other")
        call("cmake", "--install", made, "--prefix", prefix)
        prefixes[kind] = prefix
    shutil.rmtree(folder / "made")
    return prefixes


@pytest.fixture
def module(installed):
    return python_module(installed["shared"] / "share" / "graphfix" / "gf_demo.py")


@pytest.mark.parametrize(("language", "source"), [("C", "main.c"), ("CXX", "main.cpp")])
@pytest.mark.parametrize("kind", ["static", "shared"])
def test_cmake_finds_it(kind, language, source, installed, tmp_path):
    (tmp_path / source).write_text(PROGRAM)
    (tmp_path / "CMakeLists.txt").write_text(PROJECT.format(language=language, source=source))
    made = cmake(tmp_path, tmp_path / "made", f"-DCMAKE_PREFIX_PATH={installed[kind]}")
    assert call(made / "app", *(made / "models.txt").read_text().splitlines()) == PRINTS


@pytest.mark.skipif(not shutil.which("pkg-config"), reason="needs pkg-config")
@pytest.mark.parametrize("kind", ["static", "shared"])
def test_pkg_config_finds_it(kind, installed, tmp_path):
    (folder,) = installed[kind].glob("lib*")
    environment = os.environ | {"PKG_CONFIG_PATH": str(folder / "pkgconfig"), "LD_LIBRARY_PATH": str(folder)}

    def ask(*words):
        return shlex.split(call("pkg-config", *words, env=environment))

    (tmp_path / "main.c").write_text(PROGRAM)
    call("cc", "main.c", "-o", "app", *ask("--cflags", "--libs", "gf_demo", "gf_other"), cwd=tmp_path)
    models = [" ".join(ask("--variable=model_file", package)) for package in ("gf_demo", "gf_other")]
    assert call(tmp_path / "app", *models, env=environment) == PRINTS


def test_only_its_own_names_are_exported_and_no_path_is_installed(installed, demo_project, runtime):
    exported = {
        path.name: call("nm", "-D", "--defined-only", path).split()[2::3]
        for path in installed["shared"].glob("lib*/*.so")
    }
    names = exported.pop("libgraphfix_runtime.so")
    assert "gf_open" in names and all(name.startswith("gf_") for name in names)
    assert exported == {f"libgf_{name}.so": [f"gf_{name}_definition"] for name in ("demo", "other")}
    texts = [path.read_text() for prefix in installed.values() for path in prefix.rglob("*.cmake")]
    assert texts and not any(str(path) in text for text in texts for path in (demo_project, runtime.archive.parent))


def test_python_needs_only_numpy(installed, run_model, pictures, tmp_path):
    np.save(tmp_path / "picture.npy", pictures[0])
    code = (
        "import sys, json, numpy; known = set(sys.modules); import gf_demo, gf_other; x = numpy.load('picture.npy');"
        "others = {name.partition('.')[0] for name in set(sys.modules) - known} - sys.stdlib_module_names;"
        "print(json.dumps([sorted(others), gf_demo.Model()(x).boxes.tolist(), len(gf_other.Model()(x).classes)]))"
    )
    environment = {"PYTHONPATH": str(installed["shared"] / "share" / "graphfix")}
    others, boxes, count = json.loads(call(sys.executable, "-c", code, cwd=tmp_path, env=environment))
    assert (others, count) == (["gf_demo", "gf_other"], 5) and boxes
    np.testing.assert_allclose(
        boxes, parse_objects(call(run_model, as_ppm(pictures[0], tmp_path / "a.ppm"))).boxes, 1e-6
    )


def test_the_runner_of_an_installed_runtime_is_never_changed_by_chance(installed, classifier, runtime, tmp_path):
    settings = "-DGRAPHFIX_INSTALLED_RUNTIME=ON", f"-DCMAKE_PREFIX_PATH={installed['static']}", "-DGRAPHFIX_NPU=driver"
    with pytest.raises(AssertionError, match="the installed runner is desktop, not driver"):
        cmake(classifier, tmp_path / "made", *settings)
    (config,) = shutil.copytree(installed["static"], tmp_path / "prefix").rglob("graphfix_runtimeConfig.cmake")
    config.write_text(config.read_text().replace("desktop", "driver"))
    with pytest.raises(AssertionError, match="would replace the installed driver runner"):
        call("cmake", "--install", runtime.archive.parent, "--prefix", tmp_path / "prefix")


def test_a_forked_child_can_close_a_model(installed):
    code = (
        "import os, signal, gf_demo; model = gf_demo.Model()\n"
        "if not os.fork(): signal.alarm(20); model.close(); os._exit(0)\n"
        "print(os.wait()[1])"
    )
    assert (
        call(sys.executable, "-c", code, env={"PYTHONPATH": str(installed["shared"] / "share" / "graphfix")}) == "0\n"
    )


def test_python_ranks_classes(classifier, runtime, pictures):
    assert_python_gives_the_same(classifier, runtime.open(classifier), pictures[0])


def test_python_takes_arrays_as_they_come(module, installed, demo_build, pictures):
    model, picture = module.Model(), pictures[0]
    expected, yuv = model(picture), as_yuv(picture, ("bt709", "full"))
    padded = np.pad(picture, ((3, 3), (5, 5), (0, 0)))
    for same in (padded[3:-3, 5:-5], np.asfortranarray(picture), picture[::-1].copy()[::-1]):
        np.testing.assert_equal(model(same), expected)
    np.testing.assert_equal(model(picture[..., ::-1], "bgr"), expected)
    planes = np.vstack([yuv[..., 0], yuv[::2, ::2, 1:].reshape(len(yuv) // 2, -1)])
    (library,), file = installed["shared"].glob("lib*/libgf_demo.so"), Path(module.__file__).with_name("demo.gfm")
    in_c = Model(ctypes.CDLL(str(library)), file)
    in_c.call("set_multi_label", 0)
    in_c.frame(planes[: len(yuv)], "nv12", chroma=planes[len(yuv) :], colours=("bt709", "full"))
    np.testing.assert_array_equal(model(planes, "nv12", colours="bt709-full").scores, in_c.objects(0.25).scores)
    assert not np.array_equal(model(planes, "nv12").scores, in_c.objects(0.25).scores)
    inside = model(padded, region=(5, 3, 5 + picture.shape[1], 3 + len(picture)))
    np.testing.assert_allclose(inside.boxes[0], expected.boxes[0] + (5, 3, 5, 3), atol=1e-3)
    assert model(picture, confidence=1).boxes.shape == (0, 4) and model.timings()["npu"] > 0

    outputs = model.run(*np.load(demo_build / "sample_input.npz").values())
    for name, values in np.load(demo_build / "expected_output.npz").items():
        np.testing.assert_allclose(outputs[name], values, 1e-4, 1e-4)


def test_python_threads_take_turns(module, pictures):
    model, found = module.Model(), {}
    threads = [threading.Thread(target=lambda at=at: found.update({at: model(pictures[at])})) for at in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    np.testing.assert_equal(found, {at: model(pictures[at]) for at in range(3)})


def test_python_names_what_is_wrong(module, demo_project, pictures):
    model, picture = module.Model(), pictures[0]
    for wrong, kind, words in [
        (lambda: model(picture / 255), ValueError, r"rgb takes uint8 \[height, width, 3\], not float64"),
        (lambda: model(picture.transpose(2, 0, 1)), ValueError, "rgb takes"),
        (lambda: model(picture[:4, :, 0], "nv12"), ValueError, "is no nv12 frame"),
        (lambda: model(picture, "i420"), ValueError, "format must be"),
        (lambda: model(picture[:0]), module.Error, "the frame is"),
        (lambda: model.run(picture), ValueError, "takes float32"),
        (model.run, module.Error, "takes 1 inputs"),
        (lambda: module.Model("absent.gfm"), module.Error, "cannot read absent.gfm"),
        (python_module(demo_project / "python" / "gf_demo.py").Model, RuntimeError, "-DBUILD_SHARED_LIBS=ON"),
        (lambda: (model.close(), model.close(), model(picture)), module.Error, "closed"),
    ]:
        with pytest.raises(kind, match=words):
            wrong()
