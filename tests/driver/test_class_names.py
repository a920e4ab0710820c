"""Class names are stored once, in the build, by its own numbers."""

import re
import shutil
from pathlib import Path

import onnx
import pytest
from support.commands import graphfix

pytestmark = pytest.mark.usefixtures("in_scratch_folder")


@pytest.fixture
def run(models):
    """Builds the demo, less its metadata."""
    model = onnx.load(models / "shapes_detector.onnx")
    model.ClearField("metadata_props")
    onnx.save(model, "bare.onnx")

    def command(*flags):
        return graphfix("run", "bare.onnx", "--calib", models / "shapes" / "calib", "--calib-count", 8, *flags)

    return command


def names_file(*names):
    (path := Path(f"{'_'.join(names)}.txt")).write_text("\n".join(names))
    return path


def in_library(*flags):
    result = graphfix("deploy", "build", *flags)
    if result.status:
        return result.err
    table = re.search(r"const ClassName \w+\[\] = {(.*?)};", Path("library/model/definition.cpp").read_text(), re.S)
    return re.findall(r'{(\d+), "(.*)"}', table[1])


def test_a_narrowed_build_renumbers_them(run, models):
    names = models / "shapes" / "val" / "names.txt"
    assert run("--names", names, "--classes", "triangle").status == 0
    assert in_library() == in_library("--names", names) == [("0", "triangle")]
    assert in_library("--names", names_file("Kreis", "Quadrat", "Dreieck")) == [("0", "Dreieck")]
    assert "names 2 classes, but the model has 3" in in_library("--names", names_file("a", "b"))


def test_a_whole_build_keeps_them_and_lends_them_to_its_source(run, models):
    assert run("--names", models / "shapes" / "val" / "names.txt").status == 0
    assert in_library() == [("0", "circle"), ("1", "square"), ("2", "triangle")]
    assert "the build calls 'circle'" in in_library("--names", names_file("square", "circle", "triangle"))
    val = shutil.copytree(models / "shapes" / "val", Path("val"))
    (val / "names.txt").write_text("square\ncircle\ntriangle")
    for path in (val / "labels").iterdir():
        path.write_text(re.sub(r"^[01]", lambda found: str(1 - int(found[0])), path.read_text(), flags=re.M))
    scores = graphfix("eval", "bare.onnx", "build", "--data", val, "--json").json["results"]
    assert min(each["metrics"]["box AP"] for each in scores) > 75


@pytest.mark.parametrize("flags", [["--classes", "square"], []], ids=str)
def test_they_must_be_as_many_as_the_classes(flags, run):
    result = run("--names", names_file("background", "circle", "square", "triangle"), *flags)
    assert (result.status, "names 4 classes, but the model has 3" in result.err) == (2, True)
