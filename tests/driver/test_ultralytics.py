"""A checkpoint goes to Ultralytics in a child process, and its predictor and validator agree with graphfix."""

import json
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.commands import graphfix

from models.draw_shapes import write_labelled

pytestmark = pytest.mark.usefixtures("in_scratch_folder")
STAND_IN = """#!{python}
import json, os, shutil, sys
json.dump([sys.argv[1:], dict(os.environ)], open({log!r}, "w"))
checkpoint = dict(word.split("=") for word in sys.argv[2:])["model"]
if b"broken" in open(checkpoint, "rb").read():
    sys.exit("TypeError: not a checkpoint")
shutil.copy({model!r}, checkpoint.replace(".pt", ".onnx"))
"""


class Trap:
    def __reduce__(self):
        return os.mkdir, (os.fspath(Path.cwd() / "unpickled"),)


@pytest.fixture
def no_ultralytics(monkeypatch, tmp_path):
    monkeypatch.setattr("graphfix.driver.exporting.find_spec", lambda name: None)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    Path("my best.pt").write_bytes(pickle.dumps(Trap()))


@pytest.fixture
def yolo(no_ultralytics, tmp_path, models):
    (program := tmp_path / "bin" / "yolo").parent.mkdir()
    places = {"log": str(tmp_path / "log.json"), "model": str(models / "shapes_detector.onnx")}
    program.write_text(STAND_IN.format(python=sys.executable, **places))
    program.chmod(0o755)


def write_dataset(train=24, val=12):
    write_labelled(Path("set/train"), train, 3)
    write_labelled(Path("set/valid"), val, 4)
    Path("set/data.yaml").write_text("train: train/images\nval: valid/images\nnames: [circle, square, triangle]")
    return Path("set/data.yaml").absolute()


def test_a_checkpoint_and_its_dataset_build(yolo):
    Path("my best.onnx").write_text("the user's own")
    data = write_dataset()
    assert graphfix("run", "my best.pt", "--calib", data, "--data", data).status == 0
    report, (words, variables) = (json.loads(Path(name).read_bytes()) for name in ("build/report.json", "log.json"))
    assert (report["source"], report["calibration"]["samples"], report["accuracy"]["images"]) == ("my best.pt", 21, 12)
    assert words[0] == "export" and (variables["YOLO_OFFLINE"], variables["YOLO_AUTOINSTALL"]) == ("true", "false")
    assert Path("my best.onnx").read_text() == "the user's own" and not Path("unpickled").exists()
    assert graphfix("eval", "my best.pt", "build", "--data", data).status == 0


def test_failures_give_the_command_to_export_by_hand(yolo):
    Path("bad.pt").write_text("broken")
    assert "not a checkpoint. If you trust the file, export it yourself: yolo export" in graphfix("lint", "bad.pt").err
    Path("log.json").unlink()
    assert "cannot read yolo11n.pt" in graphfix("run", "yolo11n.pt").err and not Path("log.json").exists()


def test_without_ultralytics_the_message_has_the_command(no_ultralytics):
    result = graphfix("run", "my best.pt")
    assert result.status == 2 and result.err.strip().endswith("yolo export 'model=my best.pt' format=onnx")
    assert not Path("unpickled").exists()


@pytest.fixture
def ultralytics(tmp_path):
    """Runs Python where the real one is installed, and gives what it printed last."""
    if not (python := os.environ.get("GRAPHFIX_TEST_ULTRALYTICS")):
        pytest.skip("needs GRAPHFIX_TEST_ULTRALYTICS to name a Python that has Ultralytics")
    quiet = {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "YOLO_CONFIG_DIR": str(tmp_path)}

    def run(code):
        code = f"import json; from ultralytics import YOLO\n{code}"
        result = subprocess.run(
            [python, "-c", code], env=os.environ | quiet, capture_output=True, text=True, check=False
        )
        assert result.returncode == 0, result.stderr[-2000:]
        return json.loads(result.stdout.splitlines()[-1])

    return run


def test_yolo_val_scores_a_build(ultralytics, demo_build):
    data = write_dataset(1, 100)
    theirs = ultralytics(
        f"print(YOLO({str(demo_build / 'model.onnx')!r}).val(data={str(data)!r}, imgsz=128, plots=False).box.map)"
    )
    (ours,) = graphfix("eval", demo_build, "--data", data, "--json").json["results"]
    assert ours["metrics"]["box AP"] == pytest.approx(100 * theirs, abs=1.5)


@pytest.mark.parametrize("name", ["yolo11n-seg", "yolo26n-seg", "yolo11n-obb", "yolo26n-obb", "yolo26n-pose"])
def test_each_real_head_is_exported_and_known(name, ultralytics, models, monkeypatch):
    monkeypatch.setenv(
        "PATH", f"{Path(os.environ['GRAPHFIX_TEST_ULTRALYTICS']).parent}{os.pathsep}{os.environ['PATH']}"
    )
    ultralytics(f"YOLO('{name}.yaml').save('best.pt'); print(0)")
    (entry,) = graphfix("predict", "best.pt", shutil.copy(models / "shapes/calib/00.jpg", "a.jpg"), "--json").json
    assert entry["task"] == {"seg": "instances", "obb": "oriented", "pose": "keypoints"}[name.partition("-")[2]]
