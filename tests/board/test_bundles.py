"""A board with no network, and the scores of each task."""

import shlex
import shutil
import subprocess

import numpy as np
import pytest
from support.board_output import scores_in, the_error
from support.builds import build, generated_samples
from support.c_library import call
from support.commands import graphfix
from support.graphs import Net
from support.task_models import TASKS

from graphfix import Preprocess


def carried(bundle, *, fails=False):
    """To the board and back, where only results/ returns."""
    shutil.copytree(bundle, board := bundle.with_name("on the board"), copy_function=shutil.copyfile)
    ran = subprocess.run(["sh", board / "run.sh"], capture_output=True, text=True, check=False)
    assert bool(ran.returncode) == fails, ran.stderr
    shutil.copytree(board / "results", bundle / "results", dirs_exist_ok=True)
    shutil.rmtree(board)


def through_a_folder(folder, tmp_path, desktop, *data):
    written = graphfix("board", folder, "--bundle", tmp_path / "bundle", *desktop, *data)
    assert written.status == 0, written.err
    carried(tmp_path / "bundle")
    result = graphfix("board", folder, "--results", tmp_path / "bundle", *data)
    assert result.status == 0, result.err
    return result.out


@pytest.mark.parametrize("name", [name for name in TASKS if name != "yunet"])
def test_each_task_scores_as_its_simulation(name, task_of_its_own, desktop, tmp_path):
    task, metric = task_of_its_own(name), TASKS[name][2]
    text = through_a_folder(task.build, tmp_path, desktop, "--data", task.val, "--limit", 12, "--source", task.path)
    source, simulation, board = scores_in(text, metric)
    assert source > 25 and board == pytest.approx(simulation, abs=0.3)


@pytest.mark.parametrize(
    ("decoder", "channels", "metric"),
    [("classes", 10, "top-1"), ("depth", 1, "delta1"), ("heatmaps", 17, "keypoint AP")],
)
@pytest.mark.parametrize("kind", ["images", "arrays"])
def test_with_no_labels_it_is_agreement(kind, decoder, channels, metric, desktop, models, tmp_path_factory, tmp_path):
    net, flags, folder = Net(), Preprocess(), tmp_path_factory.getbasetemp() / f"board-{decoder}"
    maps = net.Sigmoid(net.conv(net.conv(net.input(1, 3, 32, 32), 16, 3, 2), channels))
    model = net.model(net.Flatten(net.GlobalAveragePool(maps)) if decoder == "classes" else maps)
    samples = generated_samples(model, flags)
    if not folder.exists():
        folder.mkdir()
        build(model, folder, samples, preprocess=flags)
    np.save(tmp_path / "inputs.npy", np.concatenate([next(iter(each.values())) for each in samples]))
    data = models / "shapes" / "calib" if kind == "images" else tmp_path / "inputs.npy"
    text = through_a_folder(folder / "build", tmp_path, desktop, "--data", data, "--limit", 8, "--decoder", decoder)
    assert "against the simulation's predictions" in text and "scoring the source: give --source" in text
    simulation, board = scores_in(text, metric)
    assert simulation == 100 and board > 90


def test_results_must_be_whole_and_of_this_build_and_data(demo_build, task_of_its_own, desktop, models, tmp_path):
    bundle, data = tmp_path / "bundle", ("--data", models / "shapes" / "val", "--limit", 3)
    written = graphfix("board", demo_build, "--bundle", bundle, *desktop, *data)
    assert shlex.join(map(str, ["graphfix", "board", demo_build, "--results", bundle, *desktop, *data])) in written.out
    assert "is not an empty folder" in the_error(graphfix("board", demo_build, "--bundle", bundle, *desktop))

    def read(*flags, build=demo_build):
        return graphfix("board", build, "--results", bundle, *flags)

    assert "has no finished results" in the_error(read())
    carried(bundle)
    assert "give the --data that --bundle had" in read().out
    unscored = read(*data, "--limit", 4)
    assert (unscored.status, "lack an answer; give the --data" in unscored.err) == (2, True)
    assert "whole frame" in unscored.out and "scoring, which did not finish" in unscored.out
    assert "for another build" in the_error(read(build=task_of_its_own("reader").build))
    replies = bundle / "results" / "replies_1"
    replies.write_bytes(replies.read_bytes()[:300])
    assert "lack an answer" in the_error(read())

    (bundle / "model.gfm").write_bytes(b"cut")
    carried(bundle, fails=True)
    assert "on the board, model.gfm is not a graphfix model file" in the_error(read())
    call("sh", "-c", 'printf "\\177ELF" >"$0"; head -c 99 /dev/zero >>"$0"', bundle / "gf_board")
    index = bundle / "bundle.json"
    index.write_text(index.read_text().replace('"machine": "', '"machine": "not '))
    carried(bundle, fails=True)
    assert "see --host" in the_error(read())
