import numpy as np
import pytest

from graphfix.errors import GraphfixError
from graphfix.evaluate.decoders import BUILT_IN, named_decoder, worth_trying
from graphfix.evaluate.predictions import ModelInfo, NoTaskMetric
from graphfix.evaluate.scoring import EvalOptions, evaluate

MODEL = ModelInfo((64, 64), {})


def recognise(outputs, model):
    return worth_trying(outputs, model)[0]


@pytest.mark.parametrize(
    ("shapes", "value", "name"),
    [
        ([(1, 56, 84)], 0.5, "yolov8"),
        ([(1, 84, 100)], 0.5, "yolov8"),
        ([(1, 56, 84)], 30, "yolo-pose"),
        ([(1, 252, 85)], 0.5, "yolov5"),
        ([(1, 255, 2, 2), (1, 255, 4, 4)], -3, "yolov3"),
        ([(1, 2, 2, 18), (1, 4, 4, 18)], -3, "yolov3"),
        ([(1, 17, 16, 16)], 0, "heatmaps"),
        ([(1, 16, 16, 17)], 0, "heatmaps"),
        ([(1, 1000, 1, 1)], 0, "classes"),
    ],
)
def test_outputs_choose_the_decoder(shapes, value, name):
    assert recognise([np.full(shape, value) for shape in shapes], MODEL) == name


@pytest.mark.parametrize("shapes", [[(1, 1, 64, 64)], [(1, 21, 64, 64)], [(1, 300, 7)], [(1, 1)], [(1, 9), (1, 4)]])
def test_unknown_outputs_are_not_guessed_at(shapes, runner):
    model = runner(lambda x: tuple(map(np.zeros, shapes)))
    with pytest.raises(NoTaskMetric, match="--decoder"):
        evaluate([model, model], [{"x": np.ones((1, 3, 64, 64), np.float32)}])


def test_suppression_is_within_each_class_and_uses_objectness():
    rows = np.zeros((1, 252, 7))
    rows[0, :3] = [[20, 20, 10, 10, 0.5, 0.8, 0], [21, 20, 10, 10, 0.5, 1, 0.2], [28, 20, 10, 10, 1, 0.3, 0]]
    found = BUILT_IN["yolov5"]([rows], MODEL)
    assert found.boxes[:, 0].tolist() == [16, 23, 16]
    assert (found.scores.tolist(), found.classes.tolist()) == ([0.5, 0.3, 0.1], [0, 0, 1])


def test_yolov3_uses_each_grids_anchors():
    coarse, fine = np.full((1, 6, 2, 2), -20.0), np.full((1, 6, 4, 4), -20.0)
    coarse[0, :, 0, 1] = [20, 0, np.log(2), 0, 20, 20]
    found = BUILT_IN["yolov3"]([coarse, fine], ModelInfo((64, 64), {}, (4, 4, 10, 20), (1, 1.5)))
    assert found.boxes.tolist() == [pytest.approx([62, 6, 82, 26])]
    with pytest.raises(ValueError, match="--anchors"):
        BUILT_IN["yolov3"]([coarse, fine], MODEL)


@pytest.mark.parametrize("name", ["my_decoders:lowest", "lowest"])
def test_own_decoder_by_path_or_entry_point(tmp_path, monkeypatch, runner, name):
    (tmp_path / "my_decoders.py").write_text(
        "from graphfix.evaluate.predictions import ClassScores\n"
        "def lowest(outputs, model):\n"
        "    return ClassScores(-outputs[0][0])\n"
    )
    (tmp_path / "mine-1.dist-info").mkdir()
    (tmp_path / "mine-1.dist-info/METADATA").write_text("Name: mine\nVersion: 1\n")
    (tmp_path / "mine-1.dist-info/entry_points.txt").write_text("[graphfix.decoders]\nlowest = my_decoders:lowest")
    monkeypatch.syspath_prepend(tmp_path)
    runners, feeds = [runner(lambda x: [[0, 1, 2]]), runner(lambda x: [[0, 2, 1]])], [{"x": 0}]
    assert evaluate(runners, feeds)[1].points == 0
    assert evaluate(runners, feeds, options=EvalOptions(name))[1].points == 100


def test_wrong_decoders_are_named(runner):
    with pytest.raises(GraphfixError, match="Unknown decoder 'yolo9'"):
        named_decoder("yolo9")
    with pytest.raises(GraphfixError, match="Cannot load"):
        named_decoder("absent_module:decode")
    with pytest.raises(
        GraphfixError, match=r"outputs \[1, 2\] do not bear out the decoder yolov8: it needs one output with three axes"
    ):
        evaluate([runner(lambda x: [[0, 1]])], [], options=EvalOptions("yolov8"))


def test_yolox_boxes_are_offsets_from_their_cells():
    rows = np.zeros((1, 84, 7))
    rows[0, :, :4] = np.random.default_rng(0).normal(0, 0.3, (84, 4))
    rows[0, 64 + 4 + 2] = [0.5, 0.25, np.log(2), 0, 0.8, 0, 0.5]  # Stride 16, row 1, column 2.
    assert recognise([rows], MODEL) == "yolox"
    found = BUILT_IN["yolox"]([rows], MODEL)
    assert (found.boxes.tolist(), found.scores.tolist()) == ([pytest.approx([24, 12, 56, 28])], [0.4])
    assert found.classes.tolist() == [1]


def test_end_to_end_rows_are_taken_as_they_are():
    rows = np.zeros((1, 300, 6))
    rows[0, :2] = [[1, 2, 30, 40, 0.9, 7], [1, 2, 30, 41, 0.8, 7]]
    assert recognise([rows], MODEL) == "end-to-end"
    found = BUILT_IN["end-to-end"]([rows], MODEL)
    assert (found.boxes.tolist(), found.classes.tolist()) == (rows[0, :2, :4].tolist(), [7, 7])


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("as_maps", [False, True])
def test_separate_scores_and_distances(order, as_maps):
    outputs = []
    for side in (8, 4):
        scores, sides = np.full((1, side * side, 3), 1e-4), np.full((1, side * side, 4, 8), -30.0)
        sides[0, :, range(4), [1, 0, 2, 1]] = 30
        outputs += [scores, sides.reshape(1, -1, 32)]
    outputs[2][0, 4 + 1, 2] = 0.7  # Stride 16, row 1, column 1.
    if as_maps:
        outputs = [each.transpose(0, 2, 1).reshape(1, -1, *[int(each.shape[1] ** 0.5)] * 2) for each in outputs]
    assert recognise(outputs[::order], MODEL) == "distances"
    found = BUILT_IN["distances"](outputs[::order], MODEL)
    assert (found.boxes.tolist(), found.classes.tolist()) == ([pytest.approx([8, 24, 56, 40])], [2])
