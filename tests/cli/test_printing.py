"""Whatever state the streams are in, and whatever a name holds."""

import csv
import io
import subprocess
import sys

import onnx
import pytest
from support.project import tiny_classifier

from graphfix.backends.child_process import command_line
from graphfix.report.sensitivity import LayerSensitivity, as_csv

RED = "\x1b[31m"


@pytest.mark.parametrize("command", ["targets", "rule --all", "--help"])
@pytest.mark.parametrize(
    ("redirection", "status", "message"),
    [(">&-", 0, ""), (">/dev/full", 2, "graphfix: error: cannot write to standard output: No space left on device\n")],
)
def test_closed_or_full_output(command, redirection, status, message):
    line = f'"$0" -m graphfix {command} {redirection}'
    result = subprocess.run(["sh", "-c", line, sys.executable], capture_output=True, text=True, check=False)
    assert (result.returncode, result.stderr) == (status, message)


def test_escapes_in_names_never_reach_the_terminal(project, models):
    model = tiny_classifier()
    for node in model.graph.node:
        node.name += RED
    model.graph.node[-1].output[0] = model.graph.output[0].name = f"scores{RED}"
    path, build = project.folder / f"m{RED}.onnx", project.folder / f"b{RED}"
    onnx.save(model, path)
    for words in [
        ["run", path, "--calib", project.calib, "-o", build],
        ["infer", build, "-o", project.folder / f"o{RED}.npz"],
        ["eval", path, build, "--data", project.calib],
        ["rewrite", path, "-o", project.folder / f"r{RED}.onnx"],
        ["profile", path],
        ["lint", path],
        ["compare", build, build / "npu_expected.npz"],
        ["compile", build],
        ["lint", path, f"--{RED}"],
    ]:
        _, out, err = project.command(*words)
        assert "\x1b" not in out + err and ("[31m" in out + err or words[0] == "compare"), words


def test_a_printed_command_still_names_the_right_file():
    word = f"it's {RED}\n\\ $HOME é"
    line = command_line(["printf", "%s", word])
    assert line.isprintable()
    assert subprocess.run(["bash", "-c", line], capture_output=True, check=True).stdout.decode() == word


@pytest.mark.parametrize("name", ["=1+1", "+1", "-1", "@SUM(1)", " =1", "\t=1", "\r=1"])
def test_a_layers_name_is_no_formula(name):
    table = as_csv([LayerSensitivity(name, 8, 0.5, [0.1])])
    cell = list(csv.reader(io.StringIO(table)))[1][0]
    assert cell[0] in "'\\" and name.strip() in cell
