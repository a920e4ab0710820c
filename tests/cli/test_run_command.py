import socket

import numpy as np
import onnx
import pytest
from support.graphs import Net
from support.project import tiny_classifier


@pytest.fixture
def built(project):
    assert project.run()[0] == 0
    return project


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (None, "No such file"),
        (b"", "not an ONNX model"),
        (b"\x89PNG\r\n\x1a\n and so on", "not an ONNX model"),
        (tiny_classifier().SerializeToString()[:900], "cut short"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
    ids=["missing", "empty", "picture", "truncated", "lfs-pointer"],
)
def test_bad_model_file(content, words, built):
    path = built.folder / "bad.onnx"
    if content is not None:
        path.write_bytes(content)
    message = built.failure(model=path)
    assert (str(path) in message, words in message) == (True, True)


def test_unknown_target(built):
    assert "ethos-n78" in built.failure("--target", "ethos-n87")


def test_empty_calibration_folder(built):
    (built.folder / "pictures").mkdir()
    assert "pictures" in built.failure("--calib", built.folder / "pictures")


def test_without_calibration_data_it_builds_and_warns(project):
    _, out, _ = project.command("run", project.model, "-o", project.build)
    assert "generated" in out
    assert "--calib" in out
    assert (project.build / "npu.tflite").is_file()


def test_summary_fits_one_screen(project):
    assert len(project.run()[1].splitlines()) <= 24


def test_collapsed_result_is_not_a_success(project):
    net = Net()
    x = net.conv(net.input(1, 3, 8, 8, name="image"), 8)
    # The signal rides on an offset so large that int8 cannot see it.
    riding = net.Relu(net.Add(x, 1e4))
    onnx.save(net.model(net.Conv(riding, np.eye(8)[:, :, None, None], np.full(8, -1e4))), project.model)
    code, out, _ = project.run()
    assert (code, "COLLAPSED" in out, "more calibration data" in out) == (1, True, True)


def test_no_socket_is_opened(project, monkeypatch):
    attempts = []
    for name in ("socket", "getaddrinfo"):
        monkeypatch.setattr(socket, name, lambda *arguments, **_: attempts.append(arguments))
    assert [project.run()[0], project.command("infer", project.build)[0], attempts] == [0, 0, []]
