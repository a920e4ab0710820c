"""What must work, or fail clearly, before torch is needed."""

import sys

import pytest

import graphfix
from graphfix.cli import main
from graphfix.config.budget import Budget
from graphfix.errors import GraphfixError


def test_a_missing_torch_is_reported_before_any_work(monkeypatch, capsys, tmp_path):
    monkeypatch.setitem(sys.modules, "torch", None)
    assert main(["run", str(tmp_path / "unread.onnx"), "-o", str(tmp_path / "build"), "--recover", "1m"]) == 2
    assert "pip install 'graphfix[train]'" in capsys.readouterr().err
    with pytest.raises(GraphfixError, match="to_torch needs PyTorch"):
        graphfix.to_torch(tmp_path / "unread.onnx")


@pytest.mark.parametrize(("text", "seconds"), [("90s", 90), ("30m", 1800), ("1h30m", 5400), (" 1.5 MIN ", 90)])
def test_a_time_is_read(text, seconds):
    assert Budget.parse(text) == Budget(seconds, counts_steps=False)


def test_a_bare_number_counts_steps():
    assert Budget.parse("200") == Budget.parse(200)
    assert Budget.parse(200).share_spent(steps=50, seconds=1e6) == 0.25


@pytest.mark.parametrize("text", ["", "0", "0m", "-5", "1.5", "30x", "1h30", "10ms", "nan", "9" * 400, True])
def test_anything_else_is_refused(text):
    with pytest.raises(GraphfixError, match="--recover takes"):
        graphfix.Options(recover=text)
